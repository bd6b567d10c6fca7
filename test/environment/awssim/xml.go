package awssim

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"reflect"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// dialect is how a service spells the SDK's output types in XML. The SDK ignores the case of element names.
type dialect struct {
	listItem string
	// elements names the fields, as Field or Type.Field, whose element is not named after them.
	elements map[string]string
}

var iamXML = dialect{listItem: "member"}

var ec2XML = dialect{listItem: "item", elements: map[string]string{
	"CapacityReservations":        "capacityReservationSet",
	"CreateFleetOutput.Instances": "fleetInstanceSet",
	"EbsCards":                    "ebsCardSet",
	"Errors":                      "errorSet",
	"Image.OwnerId":               "imageOwnerId",
	"Image.State":                 "imageState",
	"Images":                      "imagesSet",
	"Instance.SecurityGroups":     "groupSet",
	"Instance.State":              "instanceState",
	"InstanceTypeOfferings":       "instanceTypeOfferingSet",
	"InstanceTypes":               "instanceTypeSet",
	"Instances":                   "instancesSet",
	"InterfaceTypes":              "interfaceTypeSet",
	"PlacementGroups":             "placementGroupSet",
	"Reservations":                "reservationSet",
	"SecurityGroups":              "securityGroupInfo",
	"SpotPriceHistory":            "spotPriceHistorySet",
	"Subnets":                     "subnetSet",
	"Tags":                        "tagSet",
	"TerminatingInstances":        "instancesSet",
	"Workloads":                   "workloadSet",
}}

func (d dialect) encode(out *bytes.Buffer, name string, value reflect.Value) {
	value = reflect.Indirect(value)
	out.WriteString("<" + name + ">")
	switch {
	case value.Type() == reflect.TypeFor[time.Time]():
		out.WriteString(value.Interface().(time.Time).UTC().Format(time.RFC3339))
	case value.Kind() == reflect.Struct:
		d.encodeFields(out, value)
	case value.Kind() == reflect.Slice:
		item := d.listItem
		if value.Type() == reflect.TypeFor[[]ec2types.InferenceDeviceInfo]() { // The one EC2 list that is not made of items.
			item = "member"
		}
		for i := range value.Len() {
			d.encode(out, item, value.Index(i))
		}
	default:
		_ = xml.EscapeText(out, fmt.Append(nil, value.Interface())) // A Buffer never fails.
	}
	out.WriteString("</" + name + ">")
}

func (d dialect) encodeFields(out *bytes.Buffer, value reflect.Value) {
	for i := range value.NumField() {
		if value.Field(i).IsZero() {
			continue
		}
		name := value.Type().Field(i).Name
		if element, found := d.elements[value.Type().Name()+"."+name]; found {
			name = element
		} else if element, found := d.elements[name]; found {
			name = element
		}
		d.encode(out, name, value.Field(i))
	}
}
