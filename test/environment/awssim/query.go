package awssim

import (
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// parameters is a Query-protocol request as a tree: Filter.1.Value.2=x is at ["Filter"]["1"]["Value"]["2"].
type parameters struct {
	value    string
	children map[string]*parameters
}

func parseParameters(form url.Values) *parameters {
	root := &parameters{}
	for key := range form {
		if key == "Action" || key == "Version" {
			continue
		}
		node := root
		for part := range strings.SplitSeq(key, ".") {
			if part == "member" { // IAM wraps its lists; EC2 does not.
				continue
			}
			if node.children == nil {
				node.children = map[string]*parameters{}
			}
			if node.children[part] == nil {
				node.children[part] = &parameters{}
			}
			node = node.children[part]
		}
		node.value = form.Get(key)
	}
	return root
}

// Most parameters are named as the SDK's field is, or as its singular. These are the others.
var fieldOfParameter = map[string]string{"ResourceId": "Resources", "SecurityGroupId": "Groups"}

// decode fills one of the SDK's input types, and refuses a parameter that the type lacks.
func (p *parameters) decode(target reflect.Value) error {
	switch {
	case target.Kind() == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return p.decode(target.Elem())
	case target.Kind() == reflect.Slice:
		return p.decodeList(target)
	case target.Kind() == reflect.Struct && target.Type() != reflect.TypeFor[time.Time]():
		return p.decodeFields(target)
	default:
		return p.decodeScalar(target)
	}
}

func (p *parameters) decodeList(target reflect.Value) error {
	target.Set(reflect.MakeSlice(target.Type(), len(p.children), len(p.children)))
	for i := range len(p.children) {
		item, found := p.children[strconv.Itoa(i+1)]
		if !found {
			return fmt.Errorf("item %d is missing", i+1)
		}
		if err := item.decode(target.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (p *parameters) decodeFields(target reflect.Value) error {
	for name, child := range p.children {
		var field reflect.Value
		for _, candidate := range []string{name, name + "s", name + "es", fieldOfParameter[name]} {
			if field = target.FieldByName(candidate); field.IsValid() {
				break
			}
		}
		if !field.IsValid() {
			return fmt.Errorf("the parameter %s is not recognized", name)
		}
		if err := child.decode(field); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (p *parameters) decodeScalar(target reflect.Value) error {
	switch {
	case target.Kind() == reflect.String:
		target.SetString(p.value)
		return nil
	case target.Kind() == reflect.Struct:
		return target.Addr().Interface().(*time.Time).UnmarshalText([]byte(p.value))
	default:
		_, err := fmt.Sscan(p.value, target.Addr().Interface())
		return err
	}
}
