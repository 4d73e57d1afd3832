// A code generator: holds one toolchain's libLLVM and works on one module at a time, a step per
// message on standard input. It is a process of its own because LLVM aborts on errors and keeps
// its options in globals. daemon/partition/code-generator.ts is its only client.
//
// Usage: codegen LIBLLVM [LLVM OPTION]...

#include "codegen/llvm.h"
#include "wire/wire.h"

#include <cstdio>
#include <malloc.h>
#include <map>
#include <memory>
#include <sys/resource.h>
#include <unistd.h>
#include <utility>

namespace offlink {
namespace {

using Ref = Llvm::Ref;
using Owned = std::unique_ptr<void, void (*)(Ref)>;

class CodeGenerator {
public:
  explicit CodeGenerator(const Llvm &llvm) : llvm_(llvm) {}

  // Any failure throws and so ends the process, as LLVM's state cannot be trusted after one.
  void serve(const wire::Message &request) {
    const std::string &type = request.string("type");
    wire::Writer reply;
    if (type == "read") read_bitcode(request.string("bitcode"));
    else if (type == "load") load(request);
    else if (type == "optimise") optimise(request);
    else if (type == "emit") emit(request.flag("assembly"), reply);
    if (type == "read" || type == "print") reply.bytes("data", message(llvm_.PrintModuleToString(module_)));
    if (has_failed_) throw std::runtime_error(diagnostics_);
    // Their warnings go with the next reply. Waking the daemon for nothing would cost it a core's turn.
    if (type == "load" || type == "optimise") return;
    reply.text("warnings", std::exchange(diagnostics_, "")).send(STDIN_FILENO);
    // After the reply, so that nobody waits for it. The context owns the module.
    if (type == "read" || type == "emit") context_.reset();
  }

private:
  std::string message(char *text) const {
    const std::unique_ptr<char, void (*)(char *)> owner(text, llvm_.DisposeMessage);
    return text;
  }

  void start_context() {
    context_.reset(llvm_.ContextCreate());
    const auto on_diagnostic = [](Ref diagnostic, void *opaque) {
      auto &self = *static_cast<CodeGenerator *>(opaque);
      const Llvm::Severity severity = self.llvm_.GetDiagInfoSeverity(diagnostic);
      if (severity == Llvm::kRemark) return;
      self.has_failed_ |= severity == Llvm::kError;
      self.diagnostics_ += self.message(self.llvm_.GetDiagInfoDescription(diagnostic)) + '\0';
    };
    llvm_.ContextSetDiagnosticHandler(context_.get(), on_diagnostic, this);
  }

  Ref buffer_of(const std::string &bytes) const {
    return llvm_.CreateMemoryBufferWithMemoryRange(bytes.c_str(), bytes.size(), "partition", true);
  }

  void read_bitcode(const std::string &bitcode) {
    start_context();
    // Local values then print as numbers, which tells them from named types.
    llvm_.ContextSetDiscardValueNames(context_.get(), true);
    const Owned buffer(buffer_of(bitcode), llvm_.DisposeMemoryBuffer);
    has_failed_ |= llvm_.ParseBitcodeInContext2(context_.get(), buffer.get(), &module_) != 0;
    if (has_failed_) throw std::runtime_error(diagnostics_);
  }

  void load(const wire::Message &request) {
    start_context();
    char *error = nullptr;
    // The parser takes the buffer over.
    if (llvm_.ParseIRInContext(context_.get(), buffer_of(request.string("text")), &module_, &error))
      throw std::runtime_error(message(error));
    llvm_.ContextSetDiscardValueNames(context_.get(), true);

    // A machine takes milliseconds to warm up, so one is kept for each name that the client gives.
    const std::string &name = request.string("machine");
    if (name.empty()) machines_.erase(name);
    if (!machines_.contains(name)) machines_.emplace(name, create_machine(request));
    machine_ = machines_.at(name).get();
  }

  Owned create_machine(const wire::Message &request) const {
    const char *triple = llvm_.GetTarget(module_);
    Ref target = nullptr;
    char *error = nullptr;
    if (llvm_.GetTargetFromTriple(triple, &target, &error)) throw std::runtime_error(message(error));
    return {llvm_.CreateTargetMachine(target, triple, request.string("cpu").c_str(), request.string("features").c_str(),
                                      static_cast<int>(request.number("level")), Llvm::kPositionIndependent, Llvm::kDefaultCodeModel),
            llvm_.DisposeTargetMachine};
  }

  void optimise(const wire::Message &request) {
    for (const std::string &name : request.strings("internalise"))
      if (Ref function = llvm_.GetNamedFunction(module_, name.c_str())) llvm_.SetLinkage(function, Llvm::kInternalLinkage);
    const Owned options(llvm_.CreatePassBuilderOptions(), llvm_.DisposePassBuilderOptions);
    if (Ref error = llvm_.RunPasses(module_, request.string("passes").c_str(), machine_, options.get()))
      throw std::runtime_error(llvm_.GetErrorMessage(error));
  }

  void emit(bool is_assembly, wire::Writer &reply) {
    Ref output = nullptr;
    char *error = nullptr;
    if (llvm_.TargetMachineEmitToMemoryBuffer(machine_, module_, is_assembly ? Llvm::kAssembly : Llvm::kObject, &error, &output))
      throw std::runtime_error(message(error));
    const Owned owner(output, llvm_.DisposeMemoryBuffer);
    reply.bytes("data", {llvm_.GetBufferStart(output), llvm_.GetBufferSize(output)});
  }

  const Llvm &llvm_;
  Owned context_{nullptr, llvm_.ContextDispose};
  std::map<std::string, Owned> machines_;
  Ref module_ = nullptr, machine_ = nullptr;
  std::string diagnostics_;
  bool has_failed_ = false;
};

[[noreturn]] void run(int argc, char **argv) {
  if (argc < 2) throw std::runtime_error("usage: codegen LIBLLVM [LLVM OPTION]...");
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
#ifdef __GLIBC__
  // Handing memory back after each module only to fault it in for the next is slow.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif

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
