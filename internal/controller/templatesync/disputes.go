package templatesync

import (
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/nodetemplate"
)

const (
	// settleTime lets a controller that writes a claim and then its node finish, before we call the gap a difference.
	settleTime = time.Second
	// A key is put back freeRepairs times at once. Then the pause starts at firstPause and doubles maxDoublings times.
	freeRepairs  = 5
	firstPause   = time.Minute
	maxDoublings = 5
	// A dispute is forgotten once the key has stayed in place for this long after its pause.
	forgetAfter = 5 * time.Minute
)

// disputes is the recent history of a node's labels and taints. It goes key by key, so a fight over one does not delay the rest.
type disputes map[string]*dispute

type dispute struct {
	// since is when the key was first seen to differ. It is zero while the key is in place.
	since     time.Time
	repairs   int
	notBefore time.Time
}

func (d disputes) of(difference nodetemplate.Difference) *dispute {
	return d[difference.Declared()]
}

func (d disputes) observe(differences []nodetemplate.Difference, now time.Time) {
	current := lo.KeyBy(differences, nodetemplate.Difference.Declared)
	for key, known := range d {
		if !lo.HasKey(current, key) {
			known.since = time.Time{}
		}
		if known.since.IsZero() && now.Sub(known.notBefore) > forgetAfter {
			delete(d, key)
		}
	}
	for key := range current {
		if d[key] == nil {
			d[key] = &dispute{}
		}
		if d[key].since.IsZero() {
			d[key].since = now
		}
	}
}

func (d disputes) repaired(differences []nodetemplate.Difference, now time.Time) {
	for _, difference := range differences {
		known := d.of(difference)
		known.repairs++
		known.since, known.notBefore = time.Time{}, now
		if known.repairs >= freeRepairs {
			known.notBefore = now.Add(firstPause << min(known.repairs-freeRepairs, maxDoublings))
		}
	}
}

// newest is when the latest of these differences appeared.
func (d disputes) newest(differences []nodetemplate.Difference) time.Time {
	return lo.Latest(lo.Map(differences, func(difference nodetemplate.Difference, _ int) time.Time { return d.of(difference).since })...)
}
