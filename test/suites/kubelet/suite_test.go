package kubelet_test

import (
	"testing"

	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestKubelet(t *testing.T) { Run(t, "A real kubelet") }
