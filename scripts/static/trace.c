/* Records each function's first call, for scripts/static/profile. It is never part of a release. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { BREAKPOINT = 0xcc, PAGE = 4096 };
extern unsigned char __ehdr_start[];
static unsigned char original[64 << 20];
static int called;

static void on_breakpoint(int signal, siginfo_t *info, void *context) {
  greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  unsigned offset = (unsigned char *)--*next - __ehdr_start;
  __ehdr_start[offset] = original[offset];
  write(called, &offset, sizeof offset);
}

__attribute__((constructor)) static void set_breakpoints(void) {
  called = open(WORK "/called", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO}, NULL);
  FILE *offsets = fopen(WORK "/offsets", "r");
  for (unsigned offset; fscanf(offsets, "%x", &offset) == 1;) {
    mprotect(__ehdr_start + offset / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    original[offset] = __ehdr_start[offset];
    __ehdr_start[offset] = BREAKPOINT;
  }
  fclose(offsets);
}
