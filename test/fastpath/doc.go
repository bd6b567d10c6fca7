// Package fastpath tests the decorators behind the FastPath gate together, against upstream alone.
package fastpath
