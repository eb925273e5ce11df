/* An export's code and programs go into this section, which must be able to grow. */
SECTIONS { .xlalite ALIGN(CONSTANT(MAXPAGESIZE)) : { KEEP(*(.xlalite)) } } INSERT AFTER .bss;
