#include <dwarf.h>
#include <elfutils/libdw.h>

#include <cstdlib>

#include "diag/core/elf_file.hpp"
#include "lib/base/text.hpp"

namespace mlctl::diag {
namespace {

std::string or_empty(const char* text) { return text != nullptr ? text : ""; }

std::string name_of(Dwarf_Die& function) {
  Dwarf_Attribute attribute;
  const char* mangled = dwarf_formstring(dwarf_attr_integrate(&function, DW_AT_linkage_name, &attribute));
  return mangled != nullptr ? demangle(mangled) : or_empty(dwarf_diename(&function));
}

SourceLocation call_site_of(Dwarf_Die& inlined, Dwarf_Die& unit) {
  Dwarf_Attribute attribute;
  Dwarf_Word file = 0;
  Dwarf_Word line = 0;
  Dwarf_Files* files = nullptr;
  if (dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_file, &attribute), &file) != 0 ||
      dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_line, &attribute), &line) != 0 ||
      dwarf_getsrcfiles(&unit, &files, nullptr) != 0) {
    return {};
  }
  return {.file = or_empty(dwarf_filesrc(files, file, nullptr, nullptr)), .line = static_cast<int>(line)};
}

// The scopes about an address, innermost first. Unlike dwarf_getscopes alone, this goes on into the functions that
// an inlined one was put in, not into the scopes of its definition.
std::vector<Dwarf_Die> scopes_at(Dwarf_Die& unit, uint64_t address) {
  Dwarf_Die* lexical = nullptr;
  Dwarf_Die* actual = nullptr;
  const int count = dwarf_getscopes(&unit, address, &lexical) > 0 ? dwarf_getscopes_die(lexical, &actual) : 0;
  std::vector<Dwarf_Die> scopes(actual, actual + std::max(count, 0));
  std::free(lexical);
  std::free(actual);
  return scopes;
}

}  // namespace

std::vector<SourceLocation> source_locations(Dwarf* dwarf, uint64_t address) {
  std::vector<SourceLocation> locations(1);
  Dwarf_Die unit;
  if (dwarf == nullptr || dwarf_addrdie(dwarf, address, &unit) == nullptr) return locations;
  if (Dwarf_Line* line = dwarf_getsrc_die(&unit, address)) {
    locations[0].file = or_empty(dwarf_linesrc(line, nullptr, nullptr));
    dwarf_lineno(line, &locations[0].line);
  }
  for (Dwarf_Die& scope : scopes_at(unit, address)) {
    if (dwarf_tag(&scope) == DW_TAG_subprogram) break;
    if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
    locations.back().function = name_of(scope);
    locations.push_back(call_site_of(scope, unit));
  }
  return locations;
}

}  // namespace mlctl::diag
