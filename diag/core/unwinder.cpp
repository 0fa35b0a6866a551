#include "diag/core/unwinder.hpp"

#include <dwarf.h>
#include <libunwind.h>

#include <csignal>
#include <cstring>
#include <map>

// libunwind exports this for those who bring their own reader of memory, but declares it in no public header.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*, unw_proc_info_t*, int,
                                                  void*);

namespace mlctl::diag {
namespace {

constexpr size_t kMostFrames = 1 << 20;  // An 8 MiB stack of the smallest frames has half as many.
constexpr int kMostSignalFrames = 64;    // Only these may move the stack pointer down.

// The indexes that we build are shown to libunwind here, where no process has memory.
constexpr uint64_t kBuiltIndexAddress = 0xffff'8000'0000'0000;

// The start of .eh_frame_hdr, in the one layout that linkers write.
struct IndexHeader {
  uint8_t version, pointer_encoding, count_encoding, table_encoding;
  int32_t eh_frame;
  uint32_t count;
};

// A sorted table of pairs of 32-bit offsets from `base`: a function, and its unwind entry.
struct UnwindIndex {
  uint64_t base = 0;
  uint64_t table = 0;
  uint64_t count = 0;
};

}  // namespace

struct Unwinder::State {
  AddressSpace& space;
  unw_addr_space_t libunwind = nullptr;
  user_regs_struct registers{};
  std::map<const Module*, UnwindIndex> indexes;
  std::vector<int32_t> built_indexes;
  absl::flat_hash_map<uint64_t, bool> covered;  // Whether an unwind table covers an instruction.
  unw_cursor_t cursor{};

  UnwindIndex find_index(const Module& module) {
    if (const Elf64_Phdr* segment = module.file->find_segment(PT_GNU_EH_FRAME)) {
      const uint64_t address = module.bias + segment->p_vaddr;
      const auto header = space.read<IndexHeader>(address);
      if (header && header->count_encoding == DW_EH_PE_udata4 &&
          header->table_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4)) {
        return {address, address + sizeof(IndexHeader), header->count};
      }
    }
    // Static programs are often linked without an index.
    const auto entries = module.file->index_unwind_entries();
    const UnwindIndex index{module.start, kBuiltIndexAddress + (built_indexes.size() * sizeof(int32_t)),
                            entries.size()};
    for (const auto& [function, entry] : entries) {
      built_indexes.push_back(static_cast<int32_t>(module.bias + function - index.base));
      built_indexes.push_back(static_cast<int32_t>(module.bias + entry - index.base));
    }
    return index;
  }

  std::optional<uint64_t> read_word(uint64_t address) {
    const uint64_t offset = address - kBuiltIndexAddress;
    if (address < kBuiltIndexAddress || offset + sizeof(uint64_t) > built_indexes.size() * sizeof(int32_t)) {
      return space.read(address);
    }
    uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const char*>(built_indexes.data()) + offset, sizeof word);
    return word;
  }

  bool restart_at(const user_regs_struct& start) {
    registers = start;
    return unw_init_remote(&cursor, libunwind, this) == 0;
  }

  uint64_t get(unw_regnum_t number) {
    unw_word_t value = 0;
    unw_get_reg(&cursor, number, &value);
    return value;
  }
};

namespace {

Unwinder::State& state_of(void* argument) { return *static_cast<Unwinder::State*>(argument); }

int find_proc_info(unw_addr_space_t space, unw_word_t address, unw_proc_info_t* info, int need_details,
                   void* argument) {
  Unwinder::State& state = state_of(argument);
  const Module* module = state.space.module_at(address);
  if (module == nullptr || !module->file) return -UNW_ENOINFO;
  if (!state.indexes.contains(module)) state.indexes[module] = state.find_index(*module);
  const UnwindIndex& index = state.indexes[module];
  if (index.count == 0) return -UNW_ENOINFO;
  unw_dyn_info_t table{.start_ip = module->start, .end_ip = module->end, .format = UNW_INFO_FORMAT_REMOTE_TABLE};
  table.u.rti = {.segbase = index.base, .table_len = index.count, .table_data = index.table};
  return UNW_OBJ(dwarf_search_unwind_table)(space, address, &table, info, need_details, argument);
}

int access_mem(unw_addr_space_t /*space*/, unw_word_t address, unw_word_t* value, int write, void* argument) {
  const std::optional<uint64_t> word = state_of(argument).read_word(address);
  if (write != 0 || !word) return -UNW_EINVAL;
  *value = *word;
  return 0;
}

int access_reg(unw_addr_space_t /*space*/, unw_regnum_t number, unw_word_t* value, int write, void* argument) {
  const user_regs_struct& r = state_of(argument).registers;
  const std::array in_dwarf_order{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
                                  r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip};
  if (write != 0 || static_cast<size_t>(number) >= in_dwarf_order.size()) return -UNW_EBADREG;
  *value = in_dwarf_order[number];
  return 0;
}

// The trampoline of glibc and musl: mov $SYS_rt_sigreturn, %rax; syscall
bool is_signal_frame(AddressSpace& space, const RawFrame& frame) {
  return space.read(frame.address) == 0x0f00'0000'0fc0'c748 && space.read<char>(frame.address + 8) == 5;
}

// Not left to libunwind, which takes a saved address of zero for the end of the stack.
std::optional<RawFrame> step_out_of_handler(Unwinder::State& state, const RawFrame& frame) {
  const auto saved = state.space.read<sigcontext>(frame.stack_pointer + offsetof(ucontext_t, uc_mcontext));
  if (!saved) return std::nullopt;
  const sigcontext& s = *saved;
  state.restart_at({.r15 = s.r15,
                    .r14 = s.r14,
                    .r13 = s.r13,
                    .r12 = s.r12,
                    .rbp = s.rbp,
                    .rbx = s.rbx,
                    .r11 = s.r11,
                    .r10 = s.r10,
                    .r9 = s.r9,
                    .r8 = s.r8,
                    .rax = s.rax,
                    .rcx = s.rcx,
                    .rdx = s.rdx,
                    .rsi = s.rsi,
                    .rdi = s.rdi,
                    .rip = s.rip,
                    .rsp = s.rsp});
  return RawFrame{s.rip, s.rsp, Trust::Context};
}

// After a call through a bad pointer nothing has run, so the return address is still on top of the stack.
std::optional<RawFrame> step_out_of_bad_call(Unwinder::State& state, const RawFrame& frame) {
  const RawFrame caller{state.space.read(frame.stack_pointer).value_or(0), frame.stack_pointer + sizeof(uint64_t),
                        Trust::Guess};
  user_regs_struct registers = state.registers;
  registers.rip = caller.instruction();  // A new cursor takes its address as exact.
  registers.rsp = caller.stack_pointer;
  return state.restart_at(registers) ? std::optional(caller) : std::nullopt;
}

// By the unwind table, and else by the frame pointer.
std::optional<RawFrame> step_with_libunwind(Unwinder::State& state, const RawFrame& frame) {
  const auto [covered, is_new] = state.covered.try_emplace(frame.instruction());
  unw_proc_info_t info;
  if (is_new) covered->second = unw_get_proc_info_by_ip(state.libunwind, frame.instruction(), &info, &state) == 0;
  if (unw_step(&state.cursor) <= 0) return std::nullopt;
  return RawFrame{state.get(UNW_REG_IP), state.get(UNW_REG_SP),
                  covered->second && frame.trust != Trust::Guess ? Trust::Cfi : Trust::Guess};
}

}  // namespace

Unwinder::Unwinder(AddressSpace& space) : state_(std::make_unique<State>(space)) {
  unw_accessors_t accessors{.find_proc_info = find_proc_info,
                            .put_unwind_info = [](auto...) {},
                            .get_dyn_info_list_addr = [](auto...) -> int { return -UNW_ENOINFO; },
                            .access_mem = access_mem,
                            .access_reg = access_reg,
                            .access_fpreg = [](auto...) -> int { return -UNW_EBADREG; }};
  state_->libunwind = unw_create_addr_space(&accessors, 0);
  unw_set_caching_policy(state_->libunwind, UNW_CACHE_GLOBAL);
}

Unwinder::~Unwinder() { unw_destroy_addr_space(state_->libunwind); }

std::vector<RawFrame> Unwinder::unwind(const ThreadState& thread) {
  State& state = *state_;
  std::vector<RawFrame> frames{{thread.registers.rip, thread.registers.rsp, Trust::Context}};
  if (!state.restart_at(thread.registers)) return frames;

  for (int signal_frames = 0; frames.size() < kMostFrames && signal_frames < kMostSignalFrames;) {
    const RawFrame frame = frames.back();
    std::optional<RawFrame> caller;
    if (is_signal_frame(state.space, frame)) {
      caller = step_out_of_handler(state, frame);
      ++signal_frames;
    } else {
      const bool bad_call = frame.trust == Trust::Context && !state.space.is_code(frame.address);
      caller = bad_call ? step_out_of_bad_call(state, frame) : step_with_libunwind(state, frame);
      if (caller && (caller->stack_pointer <= frame.stack_pointer || !state.space.is_code(caller->instruction())))
        break;
    }
    if (!caller) break;
    frames.push_back(*caller);
  }
  return frames;
}

}  // namespace mlctl::diag
