#include "diag/core/address_space.hpp"

#include <absl/strings/strip.h>

#include <algorithm>

namespace mlctl::diag {
namespace {

constexpr size_t kMostCachedPages = 4096;
constexpr uint64_t kLargestVdso = 16 * kPageSize;
constexpr std::string_view kVdso = "[vdso]";

// In a list of ranges that ascend.
template <class Ranges>
auto* find_containing(Ranges& ranges, uint64_t address) {
  const auto after = std::ranges::upper_bound(ranges, address, {}, [](const auto& range) { return range.start; });
  return after != ranges.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

}  // namespace

bool Module::is_runtime() const {
  const std::string file_name = name();
  return std::ranges::any_of(
      std::to_array<std::string_view>({"libc.so", "libc-2.", "libpthread", "libm.so", "libm-2.", "ld-linux", "ld-2.",
                                       "ld-musl", "libstdc++", "libgcc_s", "libc++", "libunwind", kVdso}),
      [&](std::string_view prefix) { return file_name.starts_with(prefix); });
}

AddressSpace::AddressSpace(const ProcessImage& image, FileSearch search) : image_(image), search_(std::move(search)) {
  for (const FileMapping& mapping : image.files) {
    const std::string_view path = absl::StripSuffix(mapping.path, " (deleted)");
    if (!modules_.empty() && modules_.back().path == path) {
      modules_.back().end = mapping.end;
    } else if (mapping.offset == 0) {
      modules_.push_back({std::string(path), mapping.start, mapping.end});
    }
  }
  if (const Region* vdso = region_at(image.vdso); vdso != nullptr && vdso->end - vdso->start <= kLargestVdso) {
    modules_.push_back({std::string(kVdso), vdso->start, vdso->end});
  }
  std::ranges::sort(modules_, {}, &Module::start);
  if (Module* program = find_containing(modules_, image.entry_point)) program->is_program = true;
}

Module* AddressSpace::module_at(uint64_t address) {
  Module* module = find_containing(modules_, address);
  if (module != nullptr && !module->opened) open(*module);
  return module;
}

const Region* AddressSpace::region_at(uint64_t address) const { return find_containing(image_.regions, address); }

const FileMapping* AddressSpace::mapping_at(uint64_t address) const { return find_containing(image_.files, address); }

void AddressSpace::open(Module& module) {
  module.opened = true;
  // A core keeps the first page of each mapped ELF file, which has its build id, and the whole of the vDSO.
  std::string dumped(module.path == kVdso ? module.end - module.start : kPageSize, '\0');
  std::unique_ptr<ElfFile> original = image_.read(module.start, dumped) ? ElfFile::from_bytes(dumped) : nullptr;
  if (module.path == kVdso) {
    module.file.swap(original);
  } else {
    const bool given = module.is_program && !search_.executable.empty();
    module.file = ElfFile::open(given ? search_.executable : Path(search_.sysroot.string() + module.path));
  }
  if (module.file && original) {
    // Without build ids, the layout of the segments still tells most builds apart.
    const auto extent = [](const Elf64_Phdr& segment) { return std::pair(segment.p_vaddr, segment.p_memsz); };
    module.mismatched = original->build_id().empty()
                            ? !std::ranges::equal(original->segments(), module.file->segments(), {}, extent, extent)
                            : original->build_id() != module.file->build_id();
  }
  if (module.mismatched) module.file.reset();
  if (module.file) module.bias = module.start - (module.file->find_segment(PT_LOAD)->p_vaddr & ~(kPageSize - 1));
}

bool AddressSpace::is_code(uint64_t address) {
  if (const Region* region = region_at(address)) return region->executable;
  const Module* module = module_at(address);  // gcore leaves out the regions that files hold.
  if (module == nullptr || !module->file) return module != nullptr;
  return std::ranges::any_of(module->file->segments(), [&](const Elf64_Phdr& segment) {
    return (segment.p_flags & PF_X) != 0 && address - module->bias - segment.p_vaddr < segment.p_memsz;
  });
}

std::vector<const Module*> AddressSpace::mismatched_modules() const {
  std::vector<const Module*> found;
  for (const Module& module : modules_) {
    if (module.mismatched) found.push_back(&module);
  }
  return found;
}

bool AddressSpace::read(uint64_t address, std::span<char> out) {
  while (!out.empty()) {
    const std::string& bytes = page(address - (address % kPageSize));
    if (bytes.empty()) return false;
    const size_t count = bytes.copy(out.data(), out.size(), address % kPageSize);
    address += count;
    out = out.subspan(count);
  }
  return true;
}

std::optional<std::string> AddressSpace::read_string(uint64_t address, size_t longest) {
  std::string text;
  while (text.size() < longest) {
    const std::optional<char> next = read<char>(address + text.size());
    if (!next) return std::nullopt;
    if (*next == '\0') break;
    text += *next;
  }
  return text;
}

const std::string& AddressSpace::page(uint64_t start) {
  if (const auto cached = pages_.find(start); cached != pages_.end()) return cached->second;
  if (pages_.size() >= kMostCachedPages) pages_.clear();
  std::string bytes(kPageSize, '\0');
  if (!image_.read(start, bytes)) bytes = page_from_file(start);
  return pages_[start] = std::move(bytes);
}

std::string AddressSpace::page_from_file(uint64_t start) {
  const FileMapping* mapping = mapping_at(start);
  const Module* module = module_at(start);
  const Region* region = region_at(start);
  // The file has only the first contents of a writable page, which would be a wrong answer.
  if (mapping == nullptr || module == nullptr || !module->file || (region != nullptr && region->writable)) return {};
  const uint64_t offset = mapping->offset + (start - mapping->start);
  if (offset >= module->file->bytes().size()) return {};
  std::string bytes(kPageSize, '\0');
  module->file->bytes().copy(bytes.data(), kPageSize, offset);
  return bytes;
}

}  // namespace mlctl::diag
