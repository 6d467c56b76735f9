/* A panic aborts, so nothing unwinds Rust's frames. libgcc needs its own tables to start a backtrace. */
SECTIONS {
  /DISCARD/ : {
    *.rcgu.o(.eh_frame)
    *libaws_lc_sys*:*(.eh_frame)
  }
}
INSERT BEFORE .text;
