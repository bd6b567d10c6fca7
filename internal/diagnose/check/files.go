package check

const (
	Duplicate          Code = "Duplicate"
	NotChecked         Code = "NotChecked"
	RetiredAPI         Code = "RetiredAPI"
	Syntax             Code = "Syntax"
	UnexpandedVariable Code = "UnexpandedVariable"
	UnknownField       Code = "UnknownField"
)

// fileRule has no function: package filecheck finds these while it reads a manifest, before there is an object to check.
var fileRule = rule{docs: docs{
	Duplicate:          "A file has two objects of one kind and name",
	NotChecked:         "A template, a patch, an object inside another, or a special file could not be checked",
	RetiredAPI:         "The kind or apiVersion is from before Karpenter v1",
	Syntax:             "A Karpenter manifest is not valid YAML or JSON",
	UnexpandedVariable: "Fields were skipped because they hold a placeholder",
	UnknownField:       "A field is not in the CRD",
}}
