#include <zlib.h>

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
           "a,b,c\n1.5,2,3\n4,-5,6\n",
           "a,b,c\r\n1.5,2,3\r\n4,-5,6",
           "a,b,c\r1.5,2,3\r4,-5,6\r",
           "\uFEFFa,b,c\n1.5,2,3\n4,-5,6\n",
           "a;b;c\n1,5;2;3\n4;-5;6\n",
           "a\tb\tc\n1.5\t2\t3\n4\t-5\t6\n",
           "\"a\",\"b\",\"c\"\n\"1,5\",\"2\",\"3\"\n\"4\",\"-5\",\"6\"\n",
           "a, b, c\n\n 1.5, 2, 3\n,,\n4, -5, 6\n\n\n",
           "a,b,c,\n1.5,2,3,\n4,-5,6,\n",
           "My results\n\na,b,c\n1.5,2,3\n4,-5,6\n",
           "2,3,\n\"a\",\"b\",\"c\"\n1.5,2,3\n4,-5,6\n",
           ",a,b,c\n0,1.5,2,3\n1,4,-5,6\n",                          // pandas
           "\"\",\"a\",\"b\",\"c\"\n\"1\",1.5,2,3\n\"2\",4,-5,6\n",  // R
           "\"a\" \"b\" \"c\"\n\"1\" 1.5 2 3\n\"2\" 4 -5 6\n",       // R's write.table
           "a b c\n1 1.5 2 3\n2 4 -5 6\n",
           "a\tb\tc\nx\t1.5\t2\t3\ny\t4\t-5\t6\n",  // The same without quotes
           "a\t b  c\n1.5 \t2\t\t3\n 4   -5\t6\n",
           "a\t\tb\tc\n1.5\t2\t3\n4\t-5\t6\n",
           "a,b,c\n1.5,2,3,\n4,-5,6,\n",
           "# a,b,c\n1.500000e+00,2.000000e+00,3.000000e+00\n4.000000e+00,-5.000000e+00,6.000000e+00\n",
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

TEST_F(Csv, AFirstRowThatMayBeAHeaderIsAskedAboutAndEitherAnswerWorks) {
  for (const auto& [text, labels] :
       std::vector<std::pair<std::string, std::string>>{{"0,1,2,label\n1.5,2.5,3.5,cat\n4.5,5.5,6.5,dog\n", "label"},
                                                        {"state,2022\nA,-29.2\nB,-14.6\n", "state"},
                                                        {"2019,2020\n1.5,2.5\n4.5,5.5\n", ""},
                                                        {"2019,2020\n1500,2500\n4500,5500\n", ""},
                                                        {"400.5,401.5\n0.1,0.2\n0.3,0.1\n", ""},
                                                        {"dose,0.5,1.5\nAb,0.7,1.1\nCd,0.2,1.9\n", "dose"}}) {
    SCOPED_TRACE(text);
    io::CsvOptions options;
    if (!labels.empty()) options.labels = {labels};
    EXPECT_REFUSED(read(text, options), "Set .header");
    options.header = true;
    EXPECT_EQ(read(text, options).values.shape()[0], 2);
    EXPECT_EQ(read(text, {.columns = {"1"}, .header = false}).values.shape()[0], 3);
  }
  for (const char* text : {"0,0\n0.5,0.25\n1,1\n", "1,2,3\n4,5,6\n7,8,9\n", "5.1,cat\n4.9,dog\n6.2,cat\n"})
    EXPECT_EQ(read(text, {.columns = {"0"}}).values.shape()[0], 3) << text;
}

TEST_F(Csv, ReadsPandasDefaultNamesOverAnyIndex) {
  for (const char* text :
       {",0\n17,1.5\n4,2.5\n", ",0\n4,1.5\n4,2.5\n", ",0\n0.25,1.5\n-3.0,2.5\n", ",0\nb,1.5\na,2.5\n",
        ",0,\n17,1.5,\n4,2.5,\n", ";0\n17;1,5\n4;2,5\n", ",0\n2024-01-02,1.5\n2024-01-01,2.5\n"}) {
    SCOPED_TRACE(text);
    EXPECT_TRUE(same_bits(read(text, {.missing = 9}).values, tensor({1.5, 2.5}, {2, 1})));
    EXPECT_THAT(read(text).columns, ElementsAre("0"));
  }
  EXPECT_TRUE(near(read(",0,1\n17,0,6\n4,,8\n", {.missing = 9}).values, {0, 6, 9, 8}));
  EXPECT_TRUE(near(read(",0\nb,dog\na,cat\nc,dog\n", {.labels = {"0"}}).values, {1, 0, 1}));
}

TEST_F(Csv, AnEmptyCornerThatMayBeAMissingValueIsAskedAbout) {
  for (const char* text : {",0\n17,1\n4,0\n", ",3,7\n17,1,2\n4,3,9\n", ",0.5\n17,0.7\n4,0.1\n",
                           ",0.0\n2.0,0.7\n4.0,0.1\n", ",,0\n1,7,1.5\n1,4,2.5\n"}) {
    SCOPED_TRACE(text);
    EXPECT_REFUSED(read(text, {.missing = 9}), "line 1 could be a header or data");
    EXPECT_EQ(read(text, {.missing = 9, .header = true}).values.shape()[0], 2);
    EXPECT_EQ(read(text, {.missing = 9, .header = false}).values.shape()[0], 3);
  }
  EXPECT_TRUE(near(read(",0.5\n1.5,0.7\n2.5,0.1\n", {.missing = 9}).column("0"), {9, 1.5, 2.5}));
  EXPECT_TRUE(near(read(",5\n3,7\n,6\n4,5\n", {.missing = 9}).column("0"), {9, 3, 9, 4}));
}

TEST_F(Csv, ReadsRsRowNamesUnderNumbersAsNames) {
  const io::Table table = read("\"\",\"1940\",\"1945\"\n\"1\",22.2,44.5\n\"2\",10.5,15.5\n", {.missing = 0});
  EXPECT_THAT(table.columns, ElementsAre("1940", "1945"));
  EXPECT_TRUE(near(table.values, {22.2, 44.5, 10.5, 15.5}));
  EXPECT_TRUE(
      near(read("\"\",\"1940\"\n\"Food\",22.2\n\"Rent\",10.5\n", {.missing = 0, .header = true}).values, {22.2, 10.5}));
  EXPECT_REFUSED(read("x\n1 22.2\n2 10.5\n"), "set .header");
  EXPECT_TRUE(near(read("x\n1 22.2\n2 10.5\n", {.header = true}).column("x"), {22.2, 10.5}));
}

TEST_F(Csv, AHashOrAQuoteInsideACellIsText) {
  EXPECT_THAT(read("# of rooms,price\n3,100\n").columns, ElementsAre("# of rooms", "price"));
  EXPECT_THAT(read("#id;price\n3;100\n").columns, ElementsAre("#id", "price"));
  EXPECT_TRUE(near(read("# x,y\n3,100\n").column("x"), {3}));
  for (const char* error : {"#NAME?", "#DIV/0!", "#SPILL!"})
    EXPECT_REFUSED(read(std::string("a\n1\n") + error + "\n3\n"), "line 3, column 1 (a)");
  EXPECT_TRUE(near(read("name,w\nTV 32\" flat,5.5\n", {.columns = {"w"}}).values, {5.5}));
  EXPECT_TRUE(near(read("a,b,w\n\"x, y\",6' 2\",1\nz,5\" or 6\",2\n", {.columns = {"w"}}).values, {1, 2}));
  EXPECT_REFUSED(read("name,w\n\"TV,1\nradio,2\n\"lamp\",3\n", {.columns = {"w"}}), "line 2: a quote is opened");
}

TEST_F(Csv, OneColumnOfDecimalCommasNamesTheOptionThatReadsIt) {
  for (const char* text : {"Wert\n1,5\n2,25\n", "\"Wert\"\n1,5\n2,25\n"}) {
    EXPECT_REFUSED(read(text), "Set .decimal");
    EXPECT_REFUSED(read(text, {.header = true}), "Set .decimal");
    EXPECT_TRUE(near(read(text, {.decimal = ','}).column("Wert"), {1.5, 2.25}));
  }
}

TEST_F(Csv, NamesAnotherEncodingAndReadsGzip) {
  const std::string text = "Gr\xF6\xDF\x65,w,k\n1,2,caf\xE9\n";
  for (const io::CsvOptions& options : {io::CsvOptions{.columns = {"Größe"}}, {.columns = {"w"}, .labels = {"k"}}, {}})
    EXPECT_REFUSED(read(text, options), "is not UTF-8, and may be Windows-1252");
  EXPECT_TRUE(near(read(text, {.columns = {"w"}}).values, {2}));
  gzFile packed = gzopen(folder.path("a.csv.gz").c_str(), "wb");
  gzputs(packed, "a,b\n1,2\n");
  gzclose(packed);
  EXPECT_TRUE(near(io::read_csv(folder.path("a.csv.gz")).values, {1, 2}));
  EXPECT_REFUSED(read(contents_of(folder.path("a.csv.gz")).substr(0, 20)), "truncated");
}

TEST_F(Csv, ClassesCanBePassedOnAndGoByValue) {
  const io::Table training = read("x,k\n1,eel\n2,cat\n3,dog\n", {.labels = {"k"}});
  const io::Table testing = read("x,k\n1,dog\n2,eel\n", {.classes = training.classes});
  EXPECT_TRUE(near(testing.column("k"), {1, 2}));
  EXPECT_EQ(testing.classes, training.classes);
  EXPECT_REFUSED(read("x,k\n1,fox\n", {.classes = training.classes}), "\"fox\" is not among the classes");
  EXPECT_THAT(read("k\n10\n2\n0\n1\n", {.labels = {"k"}}).classes.at("k"), ElementsAre("0", "1", "2", "10"));
  EXPECT_THAT(read("k\n-1\nodd\n0.5\n-2\n", {.labels = {"k"}}).classes.at("k"), ElementsAre("-2", "-1", "0.5", "odd"));
  EXPECT_TRUE(near(read("x,k\n1,+\n2,?\n3,-\n4,n/a\n", {.labels = {"k"}, .missing = -1}).column("k"), {0, -1, 1, -1}));
  EXPECT_REFUSED(read("x,k\n1,a\n2,?\n", {.labels = {"k"}}), "is a missing value");
  EXPECT_TRUE(near(read("x,k\n1,NA\n2,EU\n", {.classes = {{"k", {"NA", "EU"}}}}).column("k"), {0, 1}));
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
