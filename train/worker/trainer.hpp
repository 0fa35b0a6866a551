#pragma once

#include <map>

#include "lib/model/csv_encoder.hpp"
#include "lib/model/network.hpp"
#include "train/parameter_client.hpp"

namespace mlctl::train {

// Reads tasks' rows, and trains on them against the pservers of one generation.
class Trainer {
 public:
  Trainer(v1::Plan plan, const model::ModelSpec& spec, int threads, ParameterClient::Peers peers,
          ParameterClient::KeepWaiting keep_going);

  const v1::Fence& fence() const { return client_.fence(); }

  // Adds the task's rows, less those that are held out, to what `train` will see, and returns how many.
  // On failure it adds none.
  Result<uint64_t> add_task(const v1::Task& task);

  // Trains once on the rows added, in an order given by `shuffle`, and forgets them. Returns the mean loss, once
  // every shard has acknowledged every push.
  Result<double> train(uint64_t shuffle);

 private:
  Result<model::CsvEncoder*> encoder_for(uint32_t file);
  Result<> read_rows(const v1::Task& task);
  Result<double> run_steps(std::span<const uint32_t> order);

  v1::Plan plan_;
  model::Network network_;
  ParameterClient::KeepWaiting keep_going_;
  ParameterClient client_;
  std::map<uint32_t, model::CsvEncoder> encoders_;
  model::BatchBuilder builder_;
  model::Rows rows_;
  model::Parameters weights_;
  model::Parameters gradients_;
};

}  // namespace mlctl::train
