#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/base/files.hpp"
#include "lib/model/spec.hpp"

// The stored form of a trained model. docs/formats.md describes it.
namespace mlctl::model {

constexpr int kFormatVersion = 1;

struct StoredTable {
  std::vector<uint64_t> ids;
  std::vector<float> weights;
};

struct StoredModel {
  ModelSpec spec;
  std::vector<float> dense;
  PerTable<StoredTable> tables;
};

bool is_model_folder(const Path& folder);

// Checks the version, and every file's size and checksum.
Result<StoredModel> read_model(const Path& folder);

// Streams a model into a new folder, which is not a model until `finish` has succeeded.
// Refuses weights that are NaN or infinite.
class ModelWriter {
 public:
  static Result<ModelWriter> create(const Path& folder, ModelSpec spec);
  ModelWriter(ModelWriter&&) noexcept;
  ~ModelWriter();

  Result<> add_rows(Table table, std::span<const uint64_t> ids, std::span<const float> weights);
  Result<> finish(std::span<const float> dense);

 private:
  struct File;

  ModelWriter(Path folder, ModelSpec spec);
  Result<> append(const std::string& name, std::string_view bytes);
  Result<> append_weights(const std::string& name, std::span<const float> weights);

  Path folder_;
  ModelSpec spec_;
  std::map<std::string, std::unique_ptr<File>> files_;
};

}  // namespace mlctl::model
