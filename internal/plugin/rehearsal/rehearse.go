package rehearsal

import (
	"context"
	"errors"
)

// Compare plays the cluster with the change and without it, over the same pools.
func Compare(context.Context, Cluster, Change) (with, without Outcome, err error) {
	return with, without, errors.New("the rehearsal is not written yet")
}
