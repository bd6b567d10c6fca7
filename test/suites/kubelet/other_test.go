//go:build !linux

package kubelet_test

import (
	. "github.com/onsi/ginkgo/v2"

	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = It("A real kubelet registers from the user data", Ours, func() { Skip("a kubelet needs Linux") })
