/*
 * What build.rs adds to the linker's own script. The kernel maps code in blocks of 64 KiB, so the agent pays for
 * whatever lies between the functions that it runs. They are gathered here. A list that is out of date costs only memory.
 */
SECTIONS {
  .text.agent : {
    INCLUDE agent-functions.ld
    *(.text.*lastcall*agent* .text.*lastcall*drain*)
  }
}
INSERT BEFORE .text;
