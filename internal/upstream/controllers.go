package upstream

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/awslabs/operatorpkg/controller"
)

// Find returns the one controller of type T. Upstream builds its controllers into a plain slice and has no other way
// to reach one, so an upgrade that removes or doubles it must stop the start.
func Find[T controller.Controller](controllers []controller.Controller) (found T, err error) {
	count := 0
	for _, candidate := range controllers {
		if match, ok := candidate.(T); ok {
			found = match
			count++
		}
	}
	if count != 1 {
		err = fmt.Errorf("upstream Karpenter has %d controllers of type %s, and Plumbline needs exactly one", count, reflect.TypeFor[T]())
	}
	return found, err
}

// Replace returns a copy of controllers in which the one of type T has given way to what with makes of it.
func Replace[T controller.Controller](controllers []controller.Controller, with func(T) controller.Controller) ([]controller.Controller, error) {
	if _, err := Find[T](controllers); err != nil {
		return nil, err
	}
	replaced := slices.Clone(controllers)
	for i, candidate := range replaced {
		if match, ok := candidate.(T); ok {
			replaced[i] = with(match)
		}
	}
	return replaced, nil
}
