#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "diag/core/elf_file.hpp"
#include "diag/core/process_image.hpp"

namespace mlctl::diag {

// A file as the process had it mapped.
struct Module {
  std::string path;
  uint64_t start = 0;
  uint64_t end = 0;
  bool is_program = false;

  bool opened = false;            // The fields below are set on first use.
  std::unique_ptr<ElfFile> file;  // Null if it is missing or of another build.
  bool mismatched = false;
  uint64_t bias = 0;  // An address in the process, less the address that it was linked at.

  std::string name() const { return Path(path).filename(); }
  bool is_runtime() const;  // libc, the C++ runtime or the loader.
};

struct FileSearch {
  Path executable;  // Stands in for the program's own path.
  Path sysroot;     // Goes before every other path.
};

// One reader for a process's memory: the image where it has the page, and else the mapped file.
class AddressSpace {
 public:
  AddressSpace(const ProcessImage& image, FileSearch search);

  const ProcessImage& image() const { return image_; }

  Module* module_at(uint64_t address);
  const Region* region_at(uint64_t address) const;
  const FileMapping* mapping_at(uint64_t address) const;
  bool is_code(uint64_t address);

  std::vector<const Module*> mismatched_modules() const;  // Among those used so far.

  bool read(uint64_t address, std::span<char> out);
  std::optional<std::string> read_string(uint64_t address, size_t longest);

  template <class T = uint64_t>
  std::optional<T> read(uint64_t address) {
    T value;
    return read(address, {reinterpret_cast<char*>(&value), sizeof value}) ? std::optional(value) : std::nullopt;
  }

 private:
  void open(Module& module);
  const std::string& page(uint64_t start);  // Empty if it cannot be read.
  std::string page_from_file(uint64_t start);

  const ProcessImage& image_;
  FileSearch search_;
  std::vector<Module> modules_;
  absl::flat_hash_map<uint64_t, std::string> pages_;
};

}  // namespace mlctl::diag
