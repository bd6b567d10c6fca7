package cost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/settings"
)

// leastShare of a pool's bill is what opting in must save to be worth a line. Less is within the rehearsal's error.
const leastShare = 0.02

// packable returns the pools that opting in to cheaper packing might help, the furthest above its floor first.
func packable(f fleet, pools []Pool) []Pool {
	above := func(pool Pool) Money { return pool.Hourly - lo.FromPtr(pool.Floor) }
	pools = lo.Filter(pools, func(pool Pool, _ int) bool {
		object := f.PoolNamed(pool.Name)
		if object == nil || object.Spec.Replicas != nil {
			return false
		}
		optedIn, _ := apis.PacksCheapest(object)
		return !optedIn && above(pool).Dollars() > leastShare*pool.Hourly.Dollars()
	})
	slices.SortStableFunc(pools, func(a, b Pool) int { return cmp.Compare(above(b), above(a)) })
	return pools
}

// packingSavings rehearses opting each pool in, under a controller that heeds that. untried are those that the time did not reach.
func packingSavings(ctx context.Context, picture *cluster.Picture, pools []Pool, limit time.Duration, progress func(string)) (savings []Saving, untried []string, err error) {
	able := *picture
	able.Controller = withPacking(picture.Controller)
	trial, err := fixes.NewTrial(ctx, &able)
	if err != nil {
		return nil, nil, err
	}
	timed, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, pool := range pools {
		if timed.Err() != nil {
			untried = append(untried, pool.Name)
			continue
		}
		progress("Rehearsing cheaper packing in NodePool " + pool.Name)
		result, err := trial.About(timed, optIn(pool.Name), pool.Name)
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case errors.Is(err, fixes.ErrUnrehearsable):
			untried = append(untried, pool.Name)
		case err == nil && result.Harmless():
			if saving, pays := packingSaving(pool, result, picture.Controller); pays {
				savings = append(savings, saving)
			}
		}
	}
	return savings, untried, nil
}

func optIn(pool string) diagnose.Fix {
	return diagnose.Fix{
		Text:    fmt.Sprintf("Annotate NodePool %s with %s: %s.", pool, apis.PackingAnnotation, apis.Cheapest),
		Patches: []diagnose.Patch{{Object: diagnose.Pool(pool), Merge: fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, apis.PackingAnnotation, apis.Cheapest)}},
	}
}

func packingSaving(pool Pool, result fixes.Result, controller running.Controller) (_ Saving, pays bool) {
	saved := -lo.FromPtr(result.Fix.Rehearsed.Hourly)
	gone := lo.FilterMap(result.With.Gone, func(d rehearsal.Departure, _ int) (string, bool) { return d.NodeClaim, result.Removes(d.NodeClaim) })
	slices.Sort(gone)
	message := fmt.Sprintf("The pods of NodePool %s fit on a cheaper mix of nodes, which Karpenter's own consolidation never finds. "+
		"It saves up to this much: kube-scheduler may place large pods less tightly than the rehearsal does.", pool.Name)
	saving := newSaving(diagnose.Pool(pool.Name), message, result.Fix, saved, gone)
	if needs := packingNeeds(controller); needs != "" {
		saving.Patch, saving.Message = nil, message+" "+needs
	}
	return saving, saved > leastShare*pool.Hourly.Dollars()
}

// packingNeeds says what must change before the annotation does anything, or returns "".
func packingNeeds(controller running.Controller) string {
	possible := controller.PossibleGates()
	switch heeding := lo.CountBy(possible, func(gates settings.Gates) bool { return gates.Packing }); {
	case heeding == len(possible):
		return ""
	case heeding > 0:
		return "This needs Plumbline's image with its gate Packing on, and it cannot be seen whether that runs."
	case controller.Plumbline:
		return fmt.Sprintf("This needs Packing=true in the controller's %s.", settings.GatesVariable)
	}
	return "This needs Plumbline's image: the official controller ignores the annotation."
}

// withPacking returns the controller with one change. The official one becomes Plumbline with no other feature, so that
// the saving is packing's alone.
func withPacking(controller running.Controller) running.Controller {
	gates := controller.Variables[settings.GatesVariable]
	if !controller.Plumbline {
		gates = strings.Join(settings.GateNames(), "=false,") + "=false"
	}
	controller.Variables = lo.Assign(controller.Variables, map[string]string{settings.GatesVariable: gates + ",Packing=true"})
	return controller.As(true)
}
