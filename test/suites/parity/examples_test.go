package parity_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = Describe("Upstream's examples", Parity, func() {
	It("each bring up a node, but for the one that the API server refuses", func(ctx context.Context) {
		// Karpenter allows Windows Server 2025 only from this version.
		AWS().SetClusterVersion("1.35")
		Start(Variables{"EKS_CONTROL_PLANE": "true"})
		paths := lo.Must(filepath.Glob(filepath.Join(Env().Paths.Provider, "examples", "v1", "*.yaml")))
		Expect(len(paths)).To(BeNumerically(">", 20))
		placeholders := strings.NewReplacer("${CLUSTER_NAME}", ClusterName, "ami-123", awssim.ImageAMD64, "ami-456", awssim.ImageARM64)

		var workloads []*appsv1.Deployment
		for i, path := range paths {
			prefix := fmt.Sprintf("example%d-", i)
			for _, object := range lo.Must(Decode(placeholders.Replace(string(lo.Must(os.ReadFile(path)))))) {
				// Many examples use the same names, and all of them share this cluster.
				object.SetName(prefix + object.GetName())
				if object.GetKind() != "NodePool" {
					Create(object)
					continue
				}
				reference := []string{"spec", "template", "spec", "nodeClassRef", "name"}
				class, _ := lo.Must2(unstructured.NestedString(object.Object, reference...))
				Expect(unstructured.SetNestedField(object.Object, prefix+class, reference...)).To(Succeed())
				if filepath.Base(path) == "windows-custom-userdata.yaml" {
					Expect(Cluster.Client.Create(ctx, object)).To(MatchError(ContainSubstring("nodeClassRef.group")))
					continue
				}
				Create(object)
				workloads = append(workloads, Pods(object.GetName(), 1, OnPool(object.GetName())))
			}
		}
		for _, workload := range workloads {
			Create(workload)
		}
		for _, workload := range workloads {
			Expect(Bound(workload)).To(HaveLen(1))
		}
	})
})
