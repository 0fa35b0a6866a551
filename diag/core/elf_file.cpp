#include "diag/core/elf_file.hpp"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <gelf.h>

#include <algorithm>
#include <cstring>

#include "lib/base/text.hpp"

namespace mlctl::diag {
namespace {

// Calls visit(symbol, name) for each symbol, where name() looks its name up.
template <class Visit>
void for_each_symbol(Elf* elf, Visit visit) {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    const Elf64_Shdr* header = elf64_getshdr(section);
    if (header == nullptr || (header->sh_type != SHT_SYMTAB && header->sh_type != SHT_DYNSYM)) continue;
    const Elf_Data* data = elf_getdata(section, nullptr);
    if (data == nullptr || data->d_buf == nullptr) continue;
    for (const Elf64_Sym& symbol : std::span(static_cast<Elf64_Sym*>(data->d_buf), data->d_size / sizeof(Elf64_Sym))) {
      visit(symbol, [&] {
        const char* name = elf_strptr(elf, header->sh_link, symbol.st_name);
        return std::string_view(name != nullptr ? name : "");
      });
    }
  }
}

// Of a function's aliases, people know the exported one with the fewest underscores: raise, not __GI_raise or gsignal.
int familiarity(const Elf64_Sym& symbol, std::string_view name) {
  const int underscores = static_cast<int>(std::min(name.find_first_not_of('_'), name.size()));
  return (-4 * underscores) + (ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL ? 2 : 0) +
         (ELF64_ST_BIND(symbol.st_info) == STB_WEAK ? 1 : 0);
}

// Leaves out a symbol's version, and the suffix of a compiler's copy such as .cold or .isra.0.
std::string function_name(std::string_view symbol) {
  const bool is_cxx = symbol.starts_with("_Z");
  std::string name(symbol.substr(0, symbol.find_first_of(is_cxx ? "@." : "@")));
  for (const char* suffix : {".cold", ".part.", ".isra.", ".constprop.", ".lto_priv."}) {
    name.resize(std::min(name.size(), name.find(suffix)));
  }
  return is_cxx ? demangle(name.c_str()) : name;
}

Elf_Scn* find_section(Elf* elf, std::string_view wanted) {
  size_t names = 0;
  elf_getshdrstrndx(elf, &names);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    const Elf64_Shdr* header = elf64_getshdr(section);
    const char* name = header != nullptr ? elf_strptr(elf, names, header->sh_name) : nullptr;
    if (name != nullptr && name == wanted) return section;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<ElfFile> ElfFile::open(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return nullptr;  // Opening a mapped device has effects.
  std::unique_ptr<ElfFile> file(new ElfFile);
  file->fd_ = open_file(path, O_RDONLY).value_or(Fd());
  elf_version(EV_CURRENT);
  return file->fd_ && file->adopt(elf_begin(file->fd_.get(), ELF_C_READ_MMAP, nullptr)) ? std::move(file) : nullptr;
}

std::unique_ptr<ElfFile> ElfFile::from_bytes(std::string bytes) {
  std::unique_ptr<ElfFile> file(new ElfFile);
  file->owned_bytes_ = std::move(bytes);
  elf_version(EV_CURRENT);
  return file->adopt(elf_memory(file->owned_bytes_.data(), file->owned_bytes_.size())) ? std::move(file) : nullptr;
}

bool ElfFile::adopt(Elf* elf) {
  elf_ = elf;
  size_t count = 0;
  size_t size = 0;
  if (elf == nullptr || gelf_getclass(elf) != ELFCLASS64 || elf_getphdrnum(elf, &count) != 0) return false;
  const char* raw = elf_rawfile(elf, &size);
  const Elf64_Phdr* segments = elf64_getphdr(elf);
  if (raw == nullptr || segments == nullptr) return false;
  bytes_ = {raw, size};
  segments_.assign(segments, segments + count);
  return find_segment(PT_LOAD) != nullptr;
}

ElfFile::~ElfFile() { elf_end(elf_); }

const Elf64_Phdr* ElfFile::find_segment(uint32_t type) const {
  const auto found = std::ranges::find(segments_, type, &Elf64_Phdr::p_type);
  return found != segments_.end() ? &*found : nullptr;
}

std::string_view ElfFile::build_id() const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_NOTE) continue;
    Elf_Data* notes = elf_getdata_rawchunk(elf_, static_cast<int64_t>(segment.p_offset), segment.p_filesz,
                                           segment.p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
    GElf_Nhdr note;
    size_t name = 0;
    size_t body = 0;
    for (size_t at = 0; notes != nullptr && (at = gelf_getnote(notes, at, &note, &name, &body)) != 0;) {
      if (note.n_type == NT_GNU_BUILD_ID) return {static_cast<const char*>(notes->d_buf) + body, note.n_descsz};
    }
  }
  return {};
}

std::optional<uint64_t> ElfFile::find_symbol(std::string_view wanted) const {
  std::optional<uint64_t> address;
  for_each_symbol(elf_, [&](const Elf64_Sym& symbol, auto name) {
    if (!address && symbol.st_shndx != SHN_UNDEF && name() == wanted) address = symbol.st_value;
  });
  return address;
}

bool ElfFile::imports(std::string_view wanted) const {
  bool found = false;
  for_each_symbol(elf_, [&](const Elf64_Sym& symbol, auto name) {
    found = found || (symbol.st_shndx == SHN_UNDEF && name() == wanted);
  });
  return found;
}

void ElfFile::locate(std::map<uint64_t, std::vector<SourceLocation>>& addresses) const {
  std::map<uint64_t, std::pair<int, std::string_view>> names;
  for_each_symbol(elf_, [&](const Elf64_Sym& symbol, auto name) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) return;
    for (auto inside = addresses.lower_bound(symbol.st_value);
         inside != addresses.end() && inside->first - symbol.st_value < symbol.st_size; ++inside) {
      const std::pair candidate(familiarity(symbol, name()), name());
      auto& best = names.try_emplace(inside->first, candidate).first->second;
      if (candidate.first > best.first) best = candidate;
    }
  });
  const std::unique_ptr<Dwarf, decltype(&dwarf_end)> dwarf(dwarf_begin_elf(elf_, DWARF_C_READ, nullptr), dwarf_end);
  for (auto& [address, locations] : addresses) {
    locations = source_locations(dwarf.get(), address);
    locations.back().function = function_name(names[address].second);
  }
}

std::vector<std::pair<uint64_t, uint64_t>> ElfFile::index_unwind_entries() const {
  Elf_Scn* section = find_section(elf_, ".eh_frame");
  Elf_Data* data = section != nullptr ? elf_getdata(section, nullptr) : nullptr;
  if (data == nullptr || data->d_buf == nullptr) return {};
  const uint64_t base = elf64_getshdr(section)->sh_addr;
  std::vector<std::pair<uint64_t, uint64_t>> index;
  Dwarf_CFI_Entry entry;
  for (Dwarf_Off at = 0, next = 0; dwarf_next_cfi(elf64_getehdr(elf_)->e_ident, data, true, at, &next, &entry) == 0;
       at = next) {
    int32_t distance = 0;  // Compilers for x86-64 write a function's start relative to the field that holds it.
    if (dwarf_cfi_cie_p(&entry) || entry.fde.end - entry.fde.start < static_cast<ptrdiff_t>(sizeof distance)) continue;
    std::memcpy(&distance, entry.fde.start, sizeof distance);
    index.emplace_back(base + (entry.fde.start - static_cast<const uint8_t*>(data->d_buf)) + distance, base + at);
  }
  std::ranges::sort(index);
  return index;
}

}  // namespace mlctl::diag
