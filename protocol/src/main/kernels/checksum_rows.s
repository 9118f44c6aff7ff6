# Takes the checksum that docs/formats.md defines, on x86-64. It gives each run's share of its box's.
#
#   void checksum_rows(const struct Entry *table, uint64_t count, uint64_t *sums)
#
#   Entry   0 address | 8 bytes (not 0) | 16 the words of its box that come before it | 24 unused
#
# The code refers to no address, so it can be mapped anywhere.

        .intel_syntax noprefix
        .set    AHEAD, 8                # entries, since short runs are out of the cache

        .macro  shifted by
        mov     rcx, rax
        shr     rcx, \by
        xor     rax, rcx
        .endm

        .macro  add_word                # the one in rax
        add     r10, rbx
        add     rax, r10
        shifted 30
        imul    rax, r12
        shifted 27
        imul    rax, r13
        shifted 31
        add     r11, rax
        .endm

        .text
        push    rbx
        push    r12
        push    r13
        movabs  rbx, 0x9E3779B97F4A7C15
        movabs  r12, 0xBF58476D1CE4E5B9
        movabs  r13, 0x94D049BB133111EB
entry:  test    rsi, rsi
        jz      done
        cmp     rsi, AHEAD
        jbe     begin
        mov     r8, [rdi + 32 * AHEAD]
        .irp    at, 0, 64, 128, 192
        prefetcht0 [r8 + \at]
        .endr
begin:  mov     r8, [rdi]
        mov     r9, [rdi + 8]
        mov     r10, [rdi + 16]
        imul    r10, rbx
        xor     r11d, r11d
lines:  cmp     r9, 64
        jb      words
        cmp     r9, 1024
        jb      line
        prefetcht0 [r8 + 1024]
line:   .irp    at, 0, 8, 16, 24, 32, 40, 48, 56
        mov     rax, [r8 + \at]
        add_word
        .endr
        add     r8, 64
        sub     r9, 64
        jmp     lines
words:  cmp     r9, 8
        jb      tail
        mov     rax, [r8]
        add_word
        add     r8, 8
        sub     r9, 8
        jmp     words
tail:   test    r9, r9
        jz      store
        xor     eax, eax
bytes:  shl     rax, 8                  # from the last, so that the first ends lowest
        mov     al, [r8 + r9 - 1]
        dec     r9
        jnz     bytes
        add_word
store:  mov     [rdx], r11
        add     rdx, 8
        add     rdi, 32
        dec     rsi
        jmp     entry
done:   pop     r13
        pop     r12
        pop     rbx
        ret
