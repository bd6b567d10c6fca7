package operator

import (
	"fmt"
	"reflect"

	"github.com/awslabs/operatorpkg/controller"
)

// find returns the one controller of type T and its index, so that it can be used or replaced by a wrapper.
// Upstream has no other seam for this, so an upgrade that removes or doubles it must stop the start.
func find[T controller.Controller](controllers []controller.Controller) (found T, index int, err error) {
	count := 0
	for i, candidate := range controllers {
		if match, ok := candidate.(T); ok {
			found, index = match, i
			count++
		}
	}
	if count != 1 {
		err = fmt.Errorf("upstream Karpenter has %d controllers of type %s, and Plumbline needs exactly one", count, reflect.TypeFor[T]())
	}
	return found, index, err
}
