#pragma once

#include "train/job_folder.hpp"
#include "train/master/coordinator.hpp"

namespace mlctl::train {

struct Trained {
  int kept_pass = 0;
  Json holdout;  // The metrics of that pass, if rows were held out.
};

// What the master needs to take a job from new weights to a stored model.
struct Training {
  const JobOptions& job;
  const Recipe& recipe;
  const JobFolder& folder;
  Coordinator& coordinator;
  const EventSink& events;
  std::string token;

  // Runs passes under `fence`, and leaves the best one in the folder's `best_model_so_far`.
  // Stops after a pass in which a task failed for good.
  Result<Trained> run_generation(const v1::Fence& fence) const;
};

}  // namespace mlctl::train
