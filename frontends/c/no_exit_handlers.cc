// A host may call exit() while another thread compiles, and LLVM's static objects must not be
// destroyed under that thread. The linker sends the library's own registrations of destructors
// here, and marks it as never to be unloaded, so nothing leaks.
extern "C" int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }
