// An exported library, called through its C interface. The sanitizers' builds instrument it too.
#include "exporter/export.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <thread>

#include "exported.h"
#include "graph/text.h"

namespace xlalite {
namespace {

constexpr int64_t kRows = 50;
constexpr int64_t kWidth = 256;

// Looks up rows of a table, and multiplies them by a matrix.
constexpr std::string_view kFunction = R"(
  ids = _Arg() {index = 0} : i32[?]
  bias = _Arg() {index = 1} : f32[?]
  table = _Arg() {index = 2} : f32[50, 256]
  matrix = _Arg() {index = 3} : f32[256, 256]
  zero = Const() {value = i32[] {0}} : i32[]
  rows = GatherV2(table, ids, zero) {batch_dims = 0} : f32[?, 256]
  product = MatMul(rows, matrix) {transpose_a = false, transpose_b = false} : f32[?, 256]
  sum = AddV2(product, bias) : f32[?, 256]
  result = _Retval(sum) {index = 0})";

class Exported : public testing::Test {
 protected:
  void SetUp() override {
    // Row r of the table is all r, and the matrix is all ones.
    std::vector<float> table(kRows * kWidth);
    for (int64_t row = 0; row < kRows; ++row) std::fill_n(&table[row * kWidth], kWidth, row);
    const std::vector<float> matrix(kWidth * kWidth, 1);
    const Dims table_dims = {kRows, kWidth};
    const Dims matrix_dims = {kWidth, kWidth};
    exporter::export_model(
        {.function = graph::parse(kFunction).main,
         .inputs = {{"ids", DType::kI32, Dims{-1}}, {"bias", DType::kF32, Dims{-1}}},
         .outputs = {{"sum", DType::kF32, Dims{-1, kWidth}}},
         .weights = {{DType::kF32, table_dims, table.data()}, {DType::kF32, matrix_dims, matrix.data()}},
         .empty_library = EMPTY_LIBRARY},
        folder_);
    library_ = dlopen((folder_ + "/libmodel.so").c_str(), RTLD_NOW);
    ASSERT_NE(library_, nullptr) << dlerror();
    ASSERT_EQ(function<decltype(NAME_load)>("load")((folder_ + "/model.weights").c_str(), 4, 0, &model_), XLALITE_OK);
  }

  void TearDown() override {
    if (library_ != nullptr) function<decltype(NAME_unload)>("unload")(model_);
    std::filesystem::remove_all(folder_);
  }

  template <typename Function>
  Function* function(const std::string& suffix) const {
    return reinterpret_cast<Function*>(dlsym(library_, ("model_" + suffix).c_str()));
  }

  // The message of the error, or else whether the results are right.
  std::string outcome_of(const std::vector<int32_t>& ids, int64_t biases) const {
    const std::vector<float> bias(biases, 0.5);
    const auto count = std::ssize(ids);
    const xlalite_tensor inputs[] = {{XLALITE_INT32, 1, &count, ids.data()},
                                     {XLALITE_FLOAT32, 1, &biases, bias.data()}};
    const xlalite_tensor* outputs = nullptr;
    if (function<decltype(NAME_run)>("run")(model_, inputs, 2, &outputs) != XLALITE_OK)
      return function<decltype(NAME_error)>("error")();
    bool is_right = outputs->sizes[0] == count;
    for (int64_t at = 0; at < count * kWidth; ++at)
      is_right &= static_cast<const float*>(outputs->data)[at] == static_cast<float>(ids[at / kWidth] * kWidth) + 0.5F;
    function<decltype(NAME_free_outputs)>("free_outputs")(outputs);
    return is_right ? "right" : "wrong";
  }

 private:
  std::string folder_ = text("{}export-{}", testing::TempDir(), getpid());
  void* library_ = nullptr;
  xlalite_model* model_ = nullptr;
};

TEST_F(Exported, EightThreadsMixGoodAndBadInputs) {
  std::vector<std::jthread> threads(8);
  for (int first = 0; std::jthread & thread : threads) {
    thread = std::jthread([this, first = first++] {
      for (int call = first; call < first + 60; ++call) {
        std::vector<int32_t> ids(call % 3 == 0 ? call % 2 : 5 * call);
        for (int place = call; int32_t& id : ids) id = place++ % kRows;
        EXPECT_EQ(outcome_of(ids, call % 5 == 0 ? 1 : kWidth), "right");
        EXPECT_THAT(outcome_of(ids, call % 2 == 0 ? 0 : 7), testing::StartsWith("sum (AddV2): the sizes do not fit"));
        ids.push_back(call % 2 == 0 ? INT32_MAX : -1);
        EXPECT_EQ(outcome_of(ids, kWidth), "rows (GatherV2): an index is out of range");
      }
    });
  }
}

}  // namespace
}  // namespace xlalite
