// Our text forms, as editors and shells save them.
#include <gmock/gmock.h>

#include "base/error.h"
#include "graph/text.h"

namespace xlalite {
namespace {

auto refusal_with(const std::string& words) { return testing::ThrowsMessage<InvalidInput>(testing::HasSubstr(words)); }

TEST(Scanner, TakesEveryLineEnd) {
  const std::vector<std::string> lines = {"# A graph", "x = _Arg() : f32[2]  # Its input", "", "y = Abs(x) : f32[2]"};
  for (const std::string_view end : {"\n", "\r\n", "\r"}) {
    const std::string source = join(lines, end);
    EXPECT_EQ(graph::parse(source).main.nodes.size(), 2U);
    EXPECT_THAT([&] { graph::parse(text("{}{}?", source, end)); }, refusal_with("line 5:"));
  }
}

TEST(Scanner, SkipsTheByteOrderMarkOfEachJoinedFile) {
  EXPECT_EQ(graph::parse(text("{0}x = _Arg() : f32\n{0}y = Abs(x) : f32", "\xEF\xBB\xBF")).main.nodes.size(), 2U);
}

TEST(Scanner, NamesAnotherEncoding) {
  EXPECT_THAT([] { graph::parse(std::string_view("\xFF\xFEx\0 \0=\0", 8)); }, refusal_with("is not UTF-8 text"));
}

}  // namespace
}  // namespace xlalite
