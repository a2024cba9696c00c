// Runs every task of one kernel, as a static Arm program with no C library. Standard input is the
// image that qemu_backend.cc writes, which starts with an ImageHeader.
	.globl	_start
_start:
	mov	x0, #0x100000000	// mmap(kImageAddress, 4 GiB, read | write, shared | fixed, 0, 0)
	mov	x1, x0
	mov	x2, #3
	mov	x3, #0x11
	mov	x4, #0
	mov	x5, #0
	mov	x8, #222
	svc	#0
	mov	x19, x0

	adrp	x20, tilejit_kernels
	add	x20, x20, :lo12:tilejit_kernels
	mov	x0, #0			// mmap(0, scratch bytes + 1, read | write, private | anonymous, -1, 0)
	ldr	x1, [x20]
	add	x1, x1, #1
	mov	x3, #0x22
	mov	x4, #-1
	svc	#0
	mov	x21, x0

	ldp	x22, x23, [x19]		// The kernel's number, and the tasks that are left.
	ldr	x20, [x20, #16]
	ldr	x22, [x20, x22, lsl #3]
next_task:
	cbz	x23, done
	sub	x23, x23, #1
	ldp	x0, x1, [x19, #16]	// The buffers and the symbols.
	mov	x2, x21
	mov	x3, x23
	ldr	x4, [x19, #32]		// The halvings.
	blr	x22
	b	next_task
done:
	mov	x0, #0			// exit(0)
	mov	x8, #93
	svc	#0
