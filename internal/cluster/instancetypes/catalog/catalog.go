// Package catalog embeds a recording of the EC2 instance types of us-east-1 and of the AZ IDs that offer them.
// NOTICE credits its source.
package catalog

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/json"
	"fmt"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Region is where the catalogue was recorded.
const Region = "us-east-1"

var (
	//go:embed instance-types.json.gz
	instanceTypes []byte
	//go:embed offerings-by-zone-id.json.gz
	offerings []byte
)

// InstanceTypes returns every recorded type. The result is shared: do not change it.
var InstanceTypes = sync.OnceValue(func() []ec2types.InstanceTypeInfo {
	return decode[struct{ InstanceTypes []ec2types.InstanceTypeInfo }](instanceTypes).InstanceTypes
})

// OfferingsByZoneID returns the names of the types that each AZ ID offers. The result is shared: do not change it.
var OfferingsByZoneID = sync.OnceValue(func() map[string][]string {
	return decode[map[string][]string](offerings)
})

// decode panics because its input is compiled in.
func decode[T any](compressed []byte) T {
	var value T
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		err = json.NewDecoder(reader).Decode(&value)
	}
	if err != nil {
		panic(fmt.Errorf("decoding the embedded catalogue: %w", err))
	}
	return value
}
