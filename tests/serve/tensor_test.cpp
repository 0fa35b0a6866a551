#include "serve/tensor.hpp"

#include "serve/worker/channel.hpp"
#include "tests/support.hpp"

namespace mlctl::test {

using serve::DataType;
using serve::Scalar;
using serve::Tensor;
using namespace std::string_view_literals;

TEST_CASE("a tensor takes only values that its type can hold") {
  const auto holds = [](DataType type, Scalar value) { return Tensor(type).append(value).has_value(); };
  CHECK(holds(DataType::Int8, int64_t{-128}));
  CHECK(holds(DataType::Int64, 3.0));
  CHECK(holds(DataType::UInt64, UINT64_MAX));
  CHECK(holds(DataType::Fp32, nullptr));
  CHECK_FALSE(holds(DataType::Int8, int64_t{128}));
  CHECK_FALSE(holds(DataType::UInt32, int64_t{-1}));
  CHECK_FALSE(holds(DataType::Int64, 3.5));
  CHECK_FALSE(holds(DataType::Int64, nullptr));
  CHECK_FALSE(holds(DataType::Bool, int64_t{2}));
  CHECK_FALSE(holds(DataType::Fp16, 1e6));
  CHECK_FALSE(holds(DataType::Fp32, "1"sv));
  CHECK_FALSE(holds(DataType::Bytes, 1.0));
}

TEST_CASE("raw bytes must be exactly what the shape calls for") {
  CHECK(must(Tensor::from_raw(DataType::Bytes, {2}, "\1\0\0\0a\0\0\0\0"sv)).at(0) == Scalar("a"sv));
  CHECK_FALSE(Tensor::from_raw(DataType::Bytes, {1}, "\xff\xff\xff\xffxy"sv));
  CHECK_FALSE(Tensor::from_raw(DataType::Fp32, {1}, "12345"));
  CHECK_FALSE(Tensor::from_raw(DataType::Int8, {-1, -1}, "1"));
  CHECK_FALSE(Tensor::from_raw(DataType::Int8, {int64_t{1} << 32, int64_t{1} << 32}, ""));
}

TEST_CASE("rows of strings cross the channel, which grows to fit") {
  const std::string large(3 << 20, 'x');
  Tensor words(DataType::Bytes, {3, 1});
  for (const std::string_view word : {"a"sv, std::string_view(large), ""sv}) must(words.append(word));
  serve::Tensors sent;
  serve::append_rows(sent, {words}, 2, 1);
  serve::append_rows(sent, {words}, 0, 2);

  auto ends = must(serve::Channel::create());
  serve::Channel worker(std::move(ends.second[0]), std::move(ends.second[1]));
  must(ends.first.send(sent));
  const Tensor received = must(serve::Channel::unpack(must(worker.receive()).body)).at(0);
  CHECK(received.shape == serve::Shape{3, 1});
  CHECK(received.at(0) == Scalar(""sv));
  CHECK((received.at(2) == Scalar(std::string_view(large))));
}

}  // namespace mlctl::test
