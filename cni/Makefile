# `make` builds the native shim for this machine. A package that is built afterwards carries it.
# `make kuryr-cni-aarch64` or `make kuryr-cni-x86_64` builds one for another, with Debian's cross compiler.
OUT ?= .
MACHINE := $(shell uname -m)
WARNINGS = -std=c11 -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wformat=2 -Werror
CFLAGS ?= -O2 -D_FORTIFY_SOURCE=2 -fstack-protector-strong

$(OUT)/kuryr-cni-$(MACHINE): shim.c Makefile
	$(CC) $(WARNINGS) $(CFLAGS) -static -s -o $@ $<

$(OUT)/kuryr-cni-%: shim.c Makefile
	$*-linux-gnu-gcc $(WARNINGS) $(CFLAGS) -static -s -o $@ $<

$(OUT)/sanitized: shim.c Makefile
	$(CC) $(WARNINGS) -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -o $@ $<
