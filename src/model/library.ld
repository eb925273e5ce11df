/* An export's code and programs go into this section, which must be able to grow. */
SECTIONS { .xlalite ALIGN(4096) : { KEEP(*(.xlalite)) } } INSERT AFTER .bss;
