/* What scripts/build-static adds to the linker's own script. */
SECTIONS {
  /* A panic aborts, so nothing unwinds Rust's frames. libgcc needs its own tables to start a backtrace. */
  /DISCARD/ : {
    *.rcgu.o(.eh_frame)
    *libaws_lc_sys*:*(.eh_frame)
  }

  /*
   * The kernel maps code in blocks of 64 KiB, so the agent pays for whatever lies between the functions
   * that it runs. They are gathered here. A list that is out of date costs only memory.
   */
  .text.agent : {
    INCLUDE scripts/static/agent-functions.ld
    *(.text.*lastcall*agent* .text.*lastcall*drain*)
  }
}
INSERT BEFORE .text;
