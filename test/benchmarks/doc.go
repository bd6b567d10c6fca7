// Package benchmarks measures the built controller against the official one. It needs Linux. See docs/performance.md.
package benchmarks
