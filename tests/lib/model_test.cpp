#include <catch2/generators/catch_generators.hpp>
#include <hwy/targets.h>

#include <numeric>
#include <random>

#include "lib/model/metrics.hpp"
#include "lib/model/model_folder.hpp"
#include "lib/model/network.hpp"
#include "tests/support.hpp"

namespace mlctl::test {
namespace {

using namespace model;  // NOLINT(google-build-using-namespace)

ModelSpec make_spec(size_t numeric, size_t categorical, size_t dim, std::vector<size_t> hidden) {
  return {{.numeric = std::vector(numeric, NumericColumn{"n", 0, 1, {-0.5F, 0.5F}}),
           .categorical = std::vector<std::string>(categorical, "c")},
          dim,
          std::move(hidden)};
}

struct Example {
  ModelSpec spec;
  Batch batch;
  Parameters weights;
};

Example make_example(const ModelSpec& spec) {
  std::mt19937 random(7);
  std::uniform_real_distribution<float> uniform(-0.5, 0.5);
  Rows rows;
  for (; rows.count < 6; ++rows.count) {
    for (size_t c = 0; c < spec.schema.numeric.size(); ++c) rows.add_number(spec.schema, c, 3 * uniform(random));
    for (size_t c = 0; c < spec.schema.categorical.size(); ++c) rows.add_category(c, std::to_string(random() % 3));
    rows.labels.push_back(static_cast<float>(rows.count % 2));
  }
  Example example{spec, BatchBuilder().build(rows, 0, rows.count)};
  const auto fill = [&](std::vector<float>& values, size_t size) {
    values.resize(size);
    std::ranges::generate(values, [&] { return uniform(random); });
  };
  fill(example.weights.dense, spec.dense_size());
  for (const Table t : kTables) fill(example.weights.rows[t], example.batch.ids[t].size() * spec.tables()[t].width);
  return example;
}

// DeepFM as the paper writes it, in double precision, sharing no code with Network.
double reference_logit(const Example& example, size_t row) {
  const auto& [spec, batch, weights] = example;
  const size_t dim = spec.embedding_dim;
  const size_t fields = spec.schema.categorical.size();
  const size_t numbers = spec.schema.numeric.size();
  const float* next = weights.dense.data();
  double logit = *next++;
  std::vector<double> layer;
  for (size_t f = 0; f < fields; ++f) {
    const float* own = &weights.rows[kCategories][batch.positions[kCategories][(row * fields) + f] * (dim + 1)];
    logit += own[dim];
    for (size_t earlier = 0; earlier < layer.size(); ++earlier) logit += layer[earlier] * own[earlier % dim];
    layer.insert(layer.end(), own, own + dim);
  }
  for (size_t at = row * numbers; at < (row + 1) * numbers; ++at) {
    layer.push_back(batch.numbers[at]);
    logit += (layer.back() * *next++) + weights.rows[kBuckets][batch.positions[kBuckets][at]];
  }
  for (const size_t width : spec.hidden) {
    std::vector<double> output(width);
    for (const double input : layer) {
      for (double& value : output) value += input * *next++;
    }
    for (double& value : output) value = std::max(0.0, value + *next++);
    layer = output;
  }
  return spec.hidden.empty() ? logit : std::inner_product(layer.begin(), layer.end(), next, logit);
}

double reference_loss(const Example& example, double mean_error_weight) {
  std::vector<double> logits(example.batch.size);
  for (size_t row = 0; row < logits.size(); ++row) logits[row] = reference_logit(example, row);
  const auto loss_at = [&](double shift) {
    double loss = 0;
    for (size_t row = 0; row < logits.size(); ++row) {
      const double probability = 1 / (1 + std::exp(-logits[row] - shift));
      loss -= std::log(example.batch.labels[row] > 0 ? probability : 1 - probability);
    }
    return loss / static_cast<double>(logits.size());
  };
  double best = 0;  // By a search that halves its stride.
  for (int halvings = 0; halvings < 25; ++halvings) {
    const double stride = std::ldexp(4, -halvings);
    best = std::ranges::min({best, best - stride, best + stride}, {}, loss_at);
  }
  return std::lerp(loss_at(best), loss_at(0), mean_error_weight);
}

void check_gradients(Example& example, float mean_error_weight, std::vector<float>& weights,
                     const std::vector<float>& gradients) {
  REQUIRE(gradients.size() == weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const float original = weights[i];
    const double above = weights[i] = original + 1e-5F;
    const double loss_above = reference_loss(example, mean_error_weight);
    const double below = weights[i] = original - 1e-5F;
    const double slope = (loss_above - reference_loss(example, mean_error_weight)) / (above - below);
    weights[i] = original;
    INFO("weight " << i << " of " << weights.size());
    REQUIRE(std::abs(gradients[i] - slope) < 2e-6);
  }
}

}  // namespace

TEST_CASE("the logits match the formula, and every gradient matches finite differences") {
  // Widths on both sides of a vector's, and each kind of column left out.
  Example example =
      make_example(GENERATE(make_spec(2, 3, 4, {5, 3}), make_spec(3, 2, 19, {35}), make_spec(1, 3, 16, {}),
                            make_spec(2, 2, 0, {}), make_spec(0, 3, 4, {4}), make_spec(3, 0, 4, {4, 4, 2})));
  hwy::DisableTargets(GENERATE(int64_t{0}, HWY_AVX3, HWY_AVX3 | HWY_AVX2));  // Each instruction set's kernels.
  const float mean_error_weight = GENERATE(1.0F, 0.25F);
  Network network(example.spec, make_cpu_device(1));
  network.set_dense(example.weights.dense);
  Parameters gradients;
  for (int run = 0; run < 2; ++run) {  // The second shows that nothing is left over from the first.
    const auto logits = network.forward(example.batch, example.weights.rows);
    for (size_t row = 0; row < logits.size(); ++row)
      REQUIRE(std::abs(logits[row] - reference_logit(example, row)) < 1e-5);
    network.backward(example.batch.labels, mean_error_weight, gradients);
  }
  hwy::DisableTargets(0);
  check_gradients(example, mean_error_weight, example.weights.dense, gradients.dense);
  for (const Table table : kTables)
    check_gradients(example, mean_error_weight, example.weights.rows[table], gradients.rows[table]);
}

TEST_CASE("a number falls in the bucket that begins at or below it") {
  const Schema schema{.numeric = {{"n", 2, 1, {1, 2, 5}}}};
  Rows rows;
  for (const float value : {0.0F, 1.0F, 1.5F, 2.0F, 5.0F, 3e38F, NAN}) rows.add_number(schema, 0, value);
  CHECK(rows.ids[kBuckets] == std::vector<uint64_t>{0, 1, 1, 2, 3, 3, UINT32_MAX});
  CHECK(std::ranges::all_of(rows.numbers, [](float scaled) { return std::abs(scaled) < 25; }));
}

TEST_CASE("the best shift is found from far away, and is infinite for one class") {
  CHECK(std::abs(best_shift(std::vector<float>{499, 501}, std::vector<float>{0, 1}) + 500) < 1e-3);
  CHECK(best_shift(std::vector<float>{1, 2}, std::vector<float>{0, 0}) == -INFINITY);
}

TEST_CASE("AUC counts ordered pairs, and half of the ties") {
  Metrics metrics;
  metrics.add(std::vector<float>{-1, 0, 0, 2}, std::vector<float>{0, 0, 1, 1});
  CHECK(metrics.auc() == 3.5 / 4);
  CHECK(std::abs(metrics.log_loss() - 0.4566210) < 1e-6);
  Metrics one_class;
  one_class.add(std::vector<float>{1}, std::vector<float>{1});
  CHECK_FALSE(one_class.auc());
}

TEST_CASE("a stored model comes back whole, or is refused") {
  const Scratch scratch;
  Example example = make_example(make_spec(2, 2, 4, {3}));
  ModelWriter writer = must(ModelWriter::create(scratch.path, example.spec));
  must(writer.add_rows(kCategories, example.batch.ids[kCategories], example.weights.rows[kCategories]));
  CHECK(code_of(read_model(scratch.path)) == "CONFIG_INVALID");

  SECTION("weights that are not finite") {
    example.weights.dense[3] = NAN;
    CHECK(code_of(writer.finish(example.weights.dense)) == "NUMERIC_DIVERGED");
    CHECK_FALSE(is_model_folder(scratch.path));
    return;
  }
  must(writer.finish(example.weights.dense));
  SECTION("whole") {
    const StoredModel model = must(read_model(scratch.path));
    CHECK(model.spec.to_json() == example.spec.to_json());
    CHECK(model.dense == example.weights.dense);
    CHECK(model.tables[kCategories].ids == example.batch.ids[kCategories]);
    CHECK(model.tables[kCategories].weights == example.weights.rows[kCategories]);
  }
  SECTION("a flipped bit") {
    std::string bytes = must(read_file(scratch.path / "dense.weights"));
    bytes[5] ^= 1;
    scratch.write("dense.weights", bytes);
    CHECK(code_of(read_model(scratch.path)) == "DATA_CORRUPT");
  }
  SECTION("a later version") {
    Json manifest = must(read_json(scratch.path / "model.json"));
    manifest["version"] = kFormatVersion + 1;
    must(write_json(scratch.path / "model.json", manifest));
    CHECK(code_of(read_model(scratch.path)) == "LIBRARY_MISMATCH");
  }
}

}  // namespace mlctl::test
