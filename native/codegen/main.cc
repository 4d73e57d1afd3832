// A code generator: holds one toolchain's libLLVM and works on a few modules at a time, a step per
// message on standard input. It is a process of its own because LLVM aborts on errors and keeps
// its options in globals. daemon/partition/code-generator.ts is its only client.
//
// Usage: codegen LIBLLVM [LLVM OPTION]...

#include "codegen/llvm.h"
#include "wire/wire.h"

#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <sys/resource.h>
#include <unistd.h>
#include <utility>
#include <vector>

namespace offlink {
namespace {

using Ref = Llvm::Ref;
using Owned = std::unique_ptr<void, void (*)(Ref)>;

// The context owns the module. Modules share nothing but their target machine.
struct Unit {
  const Llvm &llvm;
  std::shared_ptr<void> machine = nullptr;
  Owned context{llvm.ContextCreate(), llvm.ContextDispose};
  Ref module = nullptr;
  std::string diagnostics = "";
  bool has_failed = false;

  void check() const {
    if (has_failed) throw std::runtime_error(diagnostics);
  }
};

std::string take_message(const Llvm &llvm, char *text) {
  const std::unique_ptr<char, void (*)(char *)> owner(text, llvm.DisposeMessage);
  return text;
}

class CodeGenerator {
public:
  explicit CodeGenerator(const Llvm &llvm) : llvm_(llvm) {}

  // Any failure throws and so ends the process, as LLVM's state cannot be trusted after one.
  void serve(const wire::Message &request) {
    const std::string &type = request.string("type");
    if (type == "read") read_bitcode(request.string("bitcode"));
    else if (type == "load") load(request);
    else if (type == "optimise") optimise(units_.at(request.number("module")), request);
    else answer(request.string("form"), request.flag("isLast"));
  }

private:
  std::string message(char *text) const { return take_message(llvm_, text); }

  void answer(const std::string &form, bool is_last) {
    std::vector<std::string> outputs, warnings;
    for (Unit &unit : units_) {
      outputs.push_back(form == "ir" ? message(llvm_.PrintModuleToString(unit.module)) : emit(unit, form == "assembly"));
      unit.check();
      warnings.push_back(std::exchange(unit.diagnostics, ""));
    }
    wire::Writer().byte_strings("outputs", outputs).byte_strings("warnings", warnings).send(STDIN_FILENO);
    // After the reply, so that nobody waits for it.
    if (is_last) units_.clear();
  }

  Unit &add_unit() {
    Unit &added = units_.emplace_back(Unit{llvm_});
    const auto on_diagnostic = [](Ref diagnostic, void *opaque) {
      auto &unit = *static_cast<Unit *>(opaque);
      const Llvm::Severity severity = unit.llvm.GetDiagInfoSeverity(diagnostic);
      if (severity == Llvm::kRemark) return;
      unit.has_failed |= severity == Llvm::kError;
      unit.diagnostics += take_message(unit.llvm, unit.llvm.GetDiagInfoDescription(diagnostic)) + '\0';
    };
    llvm_.ContextSetDiagnosticHandler(added.context.get(), on_diagnostic, &added);
    return added;
  }

  Ref buffer_of(const std::string &bytes) const {
    return llvm_.CreateMemoryBufferWithMemoryRange(bytes.c_str(), bytes.size(), "partition", true);
  }

  void read_bitcode(const std::string &bitcode) {
    Unit &unit = add_unit();
    // Local values then print as numbers, which tells them from named types.
    llvm_.ContextSetDiscardValueNames(unit.context.get(), true);
    const Owned buffer(buffer_of(bitcode), llvm_.DisposeMemoryBuffer);
    unit.has_failed |= llvm_.ParseBitcodeInContext2(unit.context.get(), buffer.get(), &unit.module) != 0;
    unit.check();
  }

  void load(const wire::Message &request) {
    Unit &unit = add_unit();
    char *error = nullptr;
    // The parser takes the buffer over.
    if (llvm_.ParseIRInContext(unit.context.get(), buffer_of(request.string("text")), &unit.module, &error))
      throw std::runtime_error(message(error));
    unit.check();
    llvm_.ContextSetDiscardValueNames(unit.context.get(), true);

    // A machine takes milliseconds to warm up, so one is kept for each name that the client gives.
    const std::string &name = request.string("machine");
    unit.machine = machines_.contains(name) ? machines_.at(name) : create_machine(unit.module, request);
    if (!name.empty()) machines_[name] = unit.machine;
  }

  Owned create_machine(Ref module, const wire::Message &request) const {
    const char *triple = llvm_.GetTarget(module);
    Ref target = nullptr;
    char *error = nullptr;
    if (llvm_.GetTargetFromTriple(triple, &target, &error)) throw std::runtime_error(message(error));
    return {llvm_.CreateTargetMachine(target, triple, request.string("cpu").c_str(), request.string("features").c_str(),
                                      static_cast<int>(request.number("level")), Llvm::kPositionIndependent, Llvm::kDefaultCodeModel),
            llvm_.DisposeTargetMachine};
  }

  void optimise(const Unit &unit, const wire::Message &request) const {
    for (const std::string &name : request.strings("internalise"))
      if (Ref function = llvm_.GetNamedFunction(unit.module, name.c_str())) llvm_.SetLinkage(function, Llvm::kInternalLinkage);
    const Owned options(llvm_.CreatePassBuilderOptions(), llvm_.DisposePassBuilderOptions);
    if (Ref error = llvm_.RunPasses(unit.module, request.string("passes").c_str(), unit.machine.get(), options.get()))
      throw std::runtime_error(llvm_.GetErrorMessage(error));
    unit.check();
  }

  std::string emit(const Unit &unit, bool is_assembly) const {
    Ref output = nullptr;
    char *error = nullptr;
    const Llvm::FileType type = is_assembly ? Llvm::kAssembly : Llvm::kObject;
    if (llvm_.TargetMachineEmitToMemoryBuffer(unit.machine.get(), unit.module, type, &error, &output))
      throw std::runtime_error(message(error));
    const Owned owner(output, llvm_.DisposeMemoryBuffer);
    return {llvm_.GetBufferStart(output), llvm_.GetBufferSize(output)};
  }

  const Llvm &llvm_;
  std::map<std::string, std::shared_ptr<void>> machines_;
  // A deque, since LLVM holds the address of each.
  std::deque<Unit> units_;
};

[[noreturn]] void run(int argc, char **argv) {
  if (argc < 2) throw std::runtime_error("usage: codegen LIBLLVM [LLVM OPTION]...");
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);

  const Llvm llvm(argv[1]);
  for (const char *target : {"AMDGPU", "NVPTX", "X86", "AArch64"}) llvm.initialise_target(target);
  if (argc > 2) llvm.ParseCommandLineOptions(argc - 1, argv + 1, "");

  CodeGenerator generator(llvm);
  while (const auto request = wire::Message::receive(STDIN_FILENO)) generator.serve(*request);
  _exit(0);
}

} // namespace
} // namespace offlink

int main(int argc, char **argv) {
  try {
    offlink::run(argc, argv);
  } catch (const std::exception &error) {
    fprintf(stderr, "%s\n", error.what());
    _exit(1);
  }
}
