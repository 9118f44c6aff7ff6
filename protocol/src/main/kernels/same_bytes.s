# Compares scattered objects with a copy of them on x86-64, and stops at the first that differs.
#
# The objects are out of the cache, so it asks for each long before it gets there.
#
#   bool same_bytes(const struct Entry *table, uint64_t count, const char *copy)
#
#   Entry   0 address | 8 bytes (a multiple of 8, and not 0)
#
# The copy has the objects end to end. The code refers to no address, so it can be mapped anywhere.

        .intel_syntax noprefix
        .set    AHEAD, 24               # entries
        .text
entry:  test    rsi, rsi
        jz      same
        cmp     rsi, AHEAD
        jbe     compare
        mov     r8, [rdi + 16 * AHEAD]
        mov     r9, [rdi + 16 * AHEAD + 8]
        lea     r9, [r8 + r9 - 1]       # its last byte
        prefetcht0 [r9]
ahead:  prefetcht0 [r8]
        add     r8, 64
        cmp     r8, r9
        jb      ahead
compare:
        mov     r8, [rdi]
        mov     rcx, [rdi + 8]
        add     r8, rcx                 # both from their ends, so that rcx counts up to 0
        add     rdx, rcx
        neg     rcx
        xor     eax, eax                # the bits that differ
eight:  mov     r9, [r8 + rcx]
        xor     r9, [rdx + rcx]
        or      rax, r9
        add     rcx, 8
        jnz     eight
        test    rax, rax
        jnz     differs
        add     rdi, 16
        dec     rsi
        jmp     entry
same:   mov     eax, 1
        ret
differs:
        xor     eax, eax
        ret
