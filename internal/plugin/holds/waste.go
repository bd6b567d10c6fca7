package holds

import "github.com/samber/lo"

// wasteOf shares the saving of each first fix among the nodes that it is for and those that it removes, by their prices.
func wasteOf(inquiries []*inquiry) map[*node]*float64 {
	sharing := map[*trial][]*node{}
	for _, in := range inquiries {
		if first := in.firstFix(); first != nil {
			sharing[first.trial] = lo.Union(sharing[first.trial], in.like, first.trial.removed)
		}
	}
	waste := map[*node]*float64{}
	for _, in := range inquiries {
		share, known := in.wastedShare(sharing)
		for _, n := range in.asked {
			if known && n.priced {
				waste[n] = new(share * n.price)
			}
		}
	}
	return waste
}

func (q *inquiry) wastedShare(sharing map[*trial][]*node) (share float64, known bool) {
	first := q.firstFix()
	switch {
	case !q.node().running():
		return 0, true
	case first != nil && first.trial.saving != nil:
		return min(max(*first.trial.saving, 0)/priceOf(sharing[first.trial]), 1), true
	case first != nil:
		return first.share, first.step != nil
	}
	// One step cannot stand in for a rehearsal: each of several like nodes could go, and not all of them.
	return 0, q.screened && !q.cut
}
