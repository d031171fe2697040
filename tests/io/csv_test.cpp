#include <clocale>
#include <locale>

#include "support/expectations.hpp"
#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

using testing::ElementsAre;

class Csv : public testing::Test {
 protected:
  io::Table read(const std::string& text, const io::CsvOptions& options = {}) const {
    return io::read_csv(folder.write("table.csv", text), options);
  }

  ScratchFolder folder;
};

TEST_F(Csv, ReadsATableHoweverItWasSaved) {
  for (const char* text : {
           "a,b,c\n1.5,2,3\n4,-5,6\n", "a,b,c\r\n1.5,2,3\r\n4,-5,6", "a,b,c\r1.5,2,3\r4,-5,6\r",
           "\uFEFFa,b,c\n1.5,2,3\n4,-5,6\n", "a;b;c\n1,5;2;3\n4;-5;6\n", "a\tb\tc\n1.5\t2\t3\n4\t-5\t6\n",
           "\"a\",\"b\",\"c\"\n\"1,5\",\"2\",\"3\"\n\"4\",\"-5\",\"6\"\n", "a, b, c\n\n 1.5, 2, 3\n,,\n4, -5, 6\n\n\n",
           "a,b,c,\n1.5,2,3,\n4,-5,6,\n", "My results\n\na,b,c\n1.5,2,3\n4,-5,6\n",
           "2,3,\n\"a\",\"b\",\"c\"\n1.5,2,3\n4,-5,6\n",
           ",a,b,c\n0,1.5,2,3\n1,4,-5,6\n",                          // pandas
           "\"\",\"a\",\"b\",\"c\"\n\"1\",1.5,2,3\n\"2\",4,-5,6\n",  // R
           "\"a\" \"b\" \"c\"\n\"1\" 1.5 2 3\n\"2\" 4 -5 6\n",       // R's write.table
           "# made by \"sim\" v2\na,b,c\n1.5,2,3\n4,-5,6\n",
           "# a b c\n1.5e+00 2.0e+00 3.0e+00\n4.0e+00 -5.0e+00 6.0e+00\n",  // NumPy
       }) {
    SCOPED_TRACE(text);
    const io::Table table = read(text);
    EXPECT_THAT(table.columns, ElementsAre("a", "b", "c"));
    EXPECT_TRUE(same_bits(table.values, tensor({1.5, 2.0, 3.0, 4.0, -5.0, 6.0}, {2, 3})));
  }
}

TEST_F(Csv, KeepsTheFirstRowWhenThereIsNoHeader) {
  const io::Table table = read("1,2\n3,4\n");
  EXPECT_THAT(table.columns, ElementsAre("0", "1"));
  EXPECT_TRUE(near(table.values, {1, 2, 3, 4}));
}

TEST_F(Csv, ReadsTheHousingDataUnderATitle) {
  const std::string clean = PULLBACK_SOURCE_DIR "/samples/data/housing.csv";
  const io::Table table = read("506,13,,,,,,,,,,,,\n" + contents_of(clean));
  EXPECT_EQ(table.values.shape(), (Shape{506, 14}));
  EXPECT_EQ(table.column("medv").at({0}), 24);
}

TEST_F(Csv, ABadCellIsAnErrorWithItsPlace) {
  EXPECT_REFUSED(read("a,b\n1,2\n3,\n5,6\n"), "table.csv: line 3, column 2 (b): \"\" is a missing value");
  EXPECT_REFUSED(read("a,b\n1,2\n3,4kg\n5,6\n"), "line 3, column 2 (b): \"4kg\" is not a number");
  EXPECT_REFUSED(read("a,b\n1,2\n3\n5,6\n"), "line 3 has 1 cells");
  EXPECT_REFUSED(read("a,b\n1,\"2\n3,4\n"), "never closed");
  EXPECT_TRUE(near(read("a,b\n1,NA\n3,x\n5,6\n7,8\n", {.missing = -1, .unreadable = -2}).column("b"), {-1, -2, 6, 8}));
}

TEST_F(Csv, WhatReadsTwoWaysIsAnErrorThatSaysWhy) {
  EXPECT_REFUSED(read("a;b\n1,234;2\n"), "Set .decimal");
  EXPECT_TRUE(near(read("a;b\n1,234;2\n", {.decimal = '.'}).values, {1234, 2}));
  EXPECT_REFUSED(read("a,2020\n1,2\n3,4\n"), "Set .header");
  EXPECT_THAT(read("a,2020\n1,2\n3,4\n", {.header = true}).columns, ElementsAre("a", "2020"));
}

TEST_F(Csv, AHeaderNeverBecomesDataNorDataAHeader) {
  for (const char* text : {",2019,2020\n0,1.5,2\n1,3,4\n", "\"2019\",\"2020\"\n1.5,2\n3,4\n"})
    EXPECT_THAT(read(text).columns, ElementsAre("2019", "2020"));
  EXPECT_TRUE(near(read(",0\n0,1.5\n1,2.5\n").values, {1.5, 2.5}));
  EXPECT_TRUE(near(read(",a\n0,\n1,2.5\n2,3.5\n", {.missing = 9}).values, {9, 2.5, 3.5}));
  for (const char* text : {"0,1,2\n5,6,7\n8,9,10\n", "0\n1.5\n2.5\n"}) EXPECT_REFUSED(read(text), "Set .header");
  for (const char* text : {"# x y\n1.0,2.0\n3.0,4.0\n", "y,tags\n1,1;2;3\n2,4;5;6\n3,7;8;9\n"})
    EXPECT_REFUSED(read(text, {.header = true}), "line 1 has 1 cells");
  EXPECT_THAT(read("\"x\" \"s\"\n1.5 \"a\"\n2.5 \"b\"\n", {.labels = {"s"}}).columns, ElementsAre("x", "s"));
}

TEST_F(Csv, OptionsForMarksAndMissingValuesReachEveryCell) {
  EXPECT_TRUE(near(read("1,5\n2,25\n", {.decimal = ','}).values, {1.5, 2.25}));
  EXPECT_TRUE(near(read("a,k\n1,x\n2,NA\n3,\n", {.labels = {"k"}, .missing = -1}).column("k"), {0, -1, -1}));
  EXPECT_REFUSED(read("a,b\n1,2\n,\n3,4\n", {.missing = 9}), "line 3 may be a blank row");
  EXPECT_TRUE(near(read("a,b\n1,2\n,\n3,4\n", {.missing = 9, .keep_empty_rows = true}).column("a"), {1, 9, 3}));
  EXPECT_TRUE(near(read("a,b\n1,2\n3,4\n,\n", {.missing = 9}).column("a"), {1, 3}));
}

TEST_F(Csv, ChoosesColumnsAndNumbersClasses) {
  const io::Table table =
      read("note,size,kind\n\"x, y\",1,dog\nz,2,cat\nz,3,dog\n", {.columns = {"Size"}, .labels = {"kind"}});
  EXPECT_TRUE(near(table.values, {1, 1, 2, 0, 3, 1}));
  EXPECT_THAT(table.classes.at("kind"), ElementsAre("cat", "dog"));
  EXPECT_REFUSED(table.column("weight"), "size");
}

TEST_F(Csv, RefusesWhatIsNotATable) {
  EXPECT_REFUSED(read(""), "no rows");
  EXPECT_REFUSED(read("a,b\n"), "no rows");
  EXPECT_REFUSED(read(std::string("a\0,\0", 4)), "UTF-16");
  EXPECT_REFUSED(read("a\n" + std::string(2'000'000, '1')), "limit of 1 MiB");
  EXPECT_REFUSED(io::read_csv(folder.path("absent.csv")), "absent.csv: cannot open");
}

TEST_F(Csv, IgnoresTheLocale) {
  struct Commas : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const std::locale usual = std::locale::global(std::locale(std::locale(), new Commas));
  const io::Table table = read("a\n1.5\n");
  std::locale::global(usual);
  EXPECT_TRUE(near(table.values, {1.5}));
}

}  // namespace
}  // namespace pullback::test
