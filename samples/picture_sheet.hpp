// Writes grey images side by side, as a .pgm file.
#pragma once

#include <fstream>
#include <pullback/pullback.hpp>

namespace pb = pullback;

/// From [rows, images, 1, height, width], at three times the size.
inline void write_picture(const std::string& path, const pb::Tensor& images) {
  const pb::Tensor sheet = pb::flatten(pb::flatten(pb::transpose(pb::squeeze(images, 2), 1, 2), 2), 0, 1);
  const pb::Tensor pixels = pb::round(255 * pb::clip(pb::repeat(pb::repeat(sheet, 3, 0), 3, 1), 0, 1));
  std::ofstream file(path, std::ios::binary);
  file << "P5 " << pixels.shape()[1] << ' ' << pixels.shape()[0] << " 255\n";
  for (const int pixel : pixels.to_vector<int>()) file.put(static_cast<char>(pixel));
  if (!file.flush()) throw pb::Error("cannot write " + path);
}
