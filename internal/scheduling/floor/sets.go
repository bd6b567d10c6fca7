package floor

import (
	"iter"
	"math/big"
	"math/bits"
)

// A set of machines is a big.Int, with a bit for the index of each.

func where(machines []machine, holds func(machine) bool) *big.Int {
	words := make([]big.Word, len(machines)/bits.UintSize+1)
	for i, m := range machines {
		if holds(m) {
			words[i/bits.UintSize] |= 1 << (i % bits.UintSize)
		}
	}
	return new(big.Int).SetBits(words)
}

func members(set *big.Int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for w, word := range set.Bits() {
			for ; word != 0; word &= word - 1 {
				if !yield(w*bits.UintSize + bits.TrailingZeros(uint(word))) {
					return
				}
			}
		}
	}
}

func overlap(a, b *big.Int) bool { return new(big.Int).And(a, b).Sign() != 0 }

func within(inner, outer *big.Int) bool { return new(big.Int).AndNot(inner, outer).Sign() == 0 }
