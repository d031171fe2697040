// The file is a run of records: a length, its checksum, a protocol buffer and its checksum. Each holds an Event.
#include "io/event_file.hpp"

#include <boost/crc.hpp>
#include <chrono>
#include <filesystem>

#include "io/encode.hpp"

namespace pullback::detail {

namespace {

// The keys of the fields that are written: a field's number times 8, plus how it is encoded.
namespace event_key {
constexpr char wall_time = 1 * 8 + 1, step = 2 * 8, file_version = 3 * 8 + 2, summary = 5 * 8 + 2,
               session_log = 7 * 8 + 2;
constexpr char summary_value = 1 * 8 + 2, value_tag = 1 * 8 + 2, simple_value = 2 * 8 + 5, session_status = 1 * 8;
}  // namespace event_key

template <class Number>
std::string raw_bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string sized_field(char key, std::string_view contents) {
  return (key + varint(contents.size())).append(contents);
}

/// CRC-32C, turned and shifted as the format has it.
std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + raw_bytes_of(std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
}

std::chrono::system_clock::duration wall_clock() { return std::chrono::system_clock::now().time_since_epoch(); }
double wall_seconds() { return std::chrono::duration<double>(wall_clock()).count(); }

}  // namespace

EventFile::EventFile(std::string_view caller, const std::string& folder, std::int64_t first_step) : caller_(caller) {
  // TensorBoard reads the files in the order of their names, which begin with the time.
  const std::string time = std::to_string(std::chrono::nanoseconds(wall_clock()).count());
  const std::size_t seconds = time.size() - std::min<std::size_t>(time.size(), 9);
  const std::string name = sentence("events.out.tfevents.", time.substr(0, seconds), ".", time.substr(seconds));
  path_ = folder + '/' + name;
  std::error_code failed;
  std::filesystem::create_directories(os::native_path(folder), failed);
  if (failed) FileContext{caller, folder}.refuse("cannot make the folder: ", failed.message());
  stream_.reset(os::create_stream(path_));
  if (stream_ == nullptr) FileContext{caller, path_}.refuse_to("write");
  write_event(0, sized_field(event_key::file_version, "brain.Event:2"));
  constexpr char has_started = 1;
  write_event(first_step, sized_field(event_key::session_log, std::string{event_key::session_status, has_started}));
  flush();
}

void EventFile::add(std::string_view tag, std::int64_t step, double value) {
  const std::string entry =
      sized_field(event_key::value_tag, tag) + event_key::simple_value + raw_bytes_of(static_cast<float>(value));
  write_event(step, sized_field(event_key::summary, sized_field(event_key::summary_value, entry)));
  if (wall_seconds() > flushed_at_ + 1) flush();
}

void EventFile::flush() {
  if (std::fflush(stream_.get()) != 0) FileContext{caller_, path_}.refuse_to("write");
  flushed_at_ = wall_seconds();
}

void EventFile::write_event(std::int64_t step, const std::string& contents) {
  const std::string event = event_key::wall_time + raw_bytes_of(wall_seconds()) + event_key::step +
                            varint(static_cast<std::uint64_t>(step)) + contents;
  const std::string record = with_checksum(raw_bytes_of(std::uint64_t{event.size()})) + with_checksum(event);
  if (std::fwrite(record.data(), record.size(), 1, stream_.get()) != 1) FileContext{caller_, path_}.refuse_to("write");
}

}  // namespace pullback::detail
