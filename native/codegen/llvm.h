#pragma once

#include <cstddef>
#include <dlfcn.h>
#include <stdexcept>
#include <string>

namespace offlink {

// The part of LLVM's C API that we call, bound at run time so that one build serves every
// toolchain and needs no LLVM headers. Every LLVM object is an opaque pointer.
class Llvm {
  void *library_;

  struct Binding {
    void *address;
    template <typename Function> operator Function *() const { return reinterpret_cast<Function *>(address); }
  };

  Binding bind(const char *name) const {
    void *address = dlsym(library_, name);
    if (!address) throw std::runtime_error(std::string("libLLVM lacks ") + name);
    return {address};
  }

  static void *open(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_GLOBAL);
    if (!library) throw std::runtime_error(dlerror());
    return library;
  }

public:
  using Ref = void *;
  enum Severity { kError, kWarning, kRemark, kNote };
  enum FileType { kAssembly, kObject };
  static constexpr int kInternalLinkage = 8, kPositionIndependent = 2, kDefaultCodeModel = 0;

  explicit Llvm(const char *path) : library_(open(path)) {}

  // A toolchain need not have every target.
  void initialise_target(const std::string &name) const {
    for (const char *part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"})
      if (void *initialise = dlsym(library_, ("LLVMInitialize" + name + part).c_str()))
        reinterpret_cast<void (*)()>(initialise)();
  }

#define OFFLINK_BIND(result, name, ...) result (*const name)(__VA_ARGS__) = bind("LLVM" #name)
  OFFLINK_BIND(void, ParseCommandLineOptions, int, const char *const *, const char *);
  OFFLINK_BIND(void, DisposeMessage, char *);
  OFFLINK_BIND(char *, GetErrorMessage, Ref);

  OFFLINK_BIND(Ref, ContextCreate);
  OFFLINK_BIND(void, ContextDispose, Ref);
  OFFLINK_BIND(void, ContextSetDiscardValueNames, Ref, int);
  OFFLINK_BIND(void, ContextSetDiagnosticHandler, Ref, void (*)(Ref, void *), void *);
  OFFLINK_BIND(char *, GetDiagInfoDescription, Ref);
  OFFLINK_BIND(Severity, GetDiagInfoSeverity, Ref);

  OFFLINK_BIND(Ref, CreateMemoryBufferWithMemoryRange, const char *, size_t, const char *, int);
  OFFLINK_BIND(const char *, GetBufferStart, Ref);
  OFFLINK_BIND(size_t, GetBufferSize, Ref);
  OFFLINK_BIND(void, DisposeMemoryBuffer, Ref);

  OFFLINK_BIND(int, ParseBitcodeInContext2, Ref, Ref, Ref *);
  OFFLINK_BIND(int, ParseIRInContext, Ref, Ref, Ref *, char **);
  OFFLINK_BIND(char *, PrintModuleToString, Ref);
  OFFLINK_BIND(const char *, GetTarget, Ref);
  OFFLINK_BIND(Ref, GetNamedFunction, Ref, const char *);
  OFFLINK_BIND(void, SetLinkage, Ref, int);

  OFFLINK_BIND(int, GetTargetFromTriple, const char *, Ref *, char **);
  OFFLINK_BIND(Ref, CreateTargetMachine, Ref, const char *, const char *, const char *, int, int, int);
  OFFLINK_BIND(void, DisposeTargetMachine, Ref);
  OFFLINK_BIND(int, TargetMachineEmitToMemoryBuffer, Ref, Ref, FileType, char **, Ref *);

  OFFLINK_BIND(Ref, CreatePassBuilderOptions);
  OFFLINK_BIND(void, DisposePassBuilderOptions, Ref);
  OFFLINK_BIND(Ref, RunPasses, Ref, const char *, Ref, Ref);
#undef OFFLINK_BIND
};

} // namespace offlink
