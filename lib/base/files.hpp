#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lib/base/report.hpp"

namespace mlctl {

using Path = std::filesystem::path;

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A regular file that is open for reading at any offset.
class InputFile {
 public:
  // Refuses a folder, a pipe or a device instead of blocking on it.
  static Result<InputFile> open(const Path& path);

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  int fd() const { return fd_.get(); }

  // Fills `out` unless the file ends first, and returns the number of bytes read.
  Result<size_t> read_at(uint64_t offset, std::span<char> out) const;

 private:
  InputFile(Path path, Fd fd, uint64_t size) : path_(std::move(path)), fd_(std::move(fd)), size_(size) {}

  Path path_;
  Fd fd_;
  uint64_t size_;
};

// A file that appears under its name whole and on disk, or not at all.
class DurableFile {
 public:
  static Result<DurableFile> create(const Path& path, mode_t mode = 0666);
  DurableFile(DurableFile&&) = default;
  ~DurableFile();

  Result<> write(std::string_view bytes);
  Result<> commit();      // Replaces a file of that name.
  Result<> commit_new();  // Fails if a file of that name exists, also on NFS.

 private:
  DurableFile(Path path, Path temporary, Fd fd)
      : path_(std::move(path)), temporary_(std::move(temporary)), fd_(std::move(fd)) {}
  Result<> publish(int (*call)(const char*, const char*), std::string_view call_name);

  Path path_;
  Path temporary_;
  Fd fd_;
};

Result<Fd> open_file(const Path& path, int flags, mode_t mode = 0666);

// Reads to the end, so it also suits the files in /proc, which have no size.
Result<std::string> read_file(const Path& path);
Result<Json> read_json(const Path& path);

Result<> write_all(int fd, std::string_view bytes, std::string_view name);
Result<> write_json(const Path& path, const Json& json, mode_t mode = 0666);

// For output whose loss cannot be reported anywhere. Safe in a signal handler.
void write_unchecked(int fd, std::string_view bytes);

Result<> make_folders(const Path& path);

// Puts the folder `from` in the place of `to`, whether or not that exists.
Result<> replace_folder(const Path& from, const Path& to);

}  // namespace mlctl
