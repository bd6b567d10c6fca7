package check

import (
	"context"
	"encoding/base64"
	"fmt"
	"mime"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap"
	archive "github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap/mime"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/upstream"
)

const (
	UserDataFormat   Code = "UserDataFormat"
	UserDataSyntax   Code = "UserDataSyntax"
	SettingDiscarded Code = "SettingDiscarded"
	TaintsDiscarded  Code = "TaintsDiscarded"
)

// userDataRule reads user data as a node would. The settings that it finds there are judged in settings.go.
var userDataRule = rule{class: userData, docs: docs{
	UserDataFormat:   "User data is not in a form that the AMI family reads",
	UserDataSyntax:   "A NodeConfig or Bottlerocket's settings do not parse",
	SettingDiscarded: "Karpenter overwrites or drops a setting in the user data",
	TaintsDiscarded:  "Karpenter replaces the taints that the user data sets",
}}

// User data may hold secrets, and findings become events. So they name its lines and parts, and never quote it.
const (
	userDataField = "spec.userData"
	// largestUserData is EC2's limit.
	largestUserData = 16 << 10
)

// form is what a piece of user data looks like, in the words of a finding.
type form string

const (
	unknownForm form = ""
	shellScript form = "a shell script"
	mimeArchive form = "a MIME archive"
	nodeConfig  form = "a NodeConfig, which is AL2023's format"
	tomlConfig  form = "TOML settings, which is Bottlerocket's format"
	cloudConfig form = "cloud-config"
	powerShell  form = "a <powershell> block"
	encoded     form = "encoded in base64"
)

var (
	commentLine    = regexp.MustCompile(`(?m)^[ \t]*#.*$`)
	tomlStart      = regexp.MustCompile(`^\[*settings[.\]]`)
	nodeConfigKind = regexp.MustCompile(`(?m)^[ \t]*kind: *["']?NodeConfig\b|^\{.*"kind": *"NodeConfig"`)
	yamlStart      = regexp.MustCompile(`^(---|\{|\w+:)`)
	// foldedStart matches the first two lines of each form, once YAML's > style has joined them with a space.
	foldedStart = regexp.MustCompile(`^\s*(#!\S*sh( +-\S+)* +[^-\s]\S* +\S|MIME-Version: 1.0 +Content-Type|\[settings[^\]\n]*\] +[^#\s]|apiVersion: \S+ +kind:)`)
	// shellCommand matches what no line of TOML starts with: a path, or a command and its arguments.
	shellCommand = regexp.MustCompile(`^(\.{0,2}/\w|[a-z][\w.-]*[ \t]+[^=\s.:]|[\w-]+\.sh(\s*$|\s+[^=\s])|[A-Z_]+=(\$\(|/))`)
	base64Text   = regexp.MustCompile(`^[A-Za-z0-9+/]{16}[A-Za-z0-9+/\r\n]*=*$`)

	// reads lists the forms that each family takes in spec.userData, and says what to write.
	reads = map[string]struct {
		forms []form
		fix   string
	}{
		awsv1.AMIFamilyAL2:          {[]form{shellScript, mimeArchive}, "Write a shell script, or a MIME archive of scripts and cloud-config"},
		awsv1.AMIFamilyAL2023:       {[]form{shellScript, mimeArchive, nodeConfig}, "Write a NodeConfig, a shell script, or a MIME archive of those and cloud-config"},
		awsv1.AMIFamilyBottlerocket: {[]form{tomlConfig}, "Write TOML settings, with any script in a bootstrap container"},
		awsv1.AMIFamilyWindows2019:  {nil, windowsUserData},
		awsv1.AMIFamilyWindows2022:  {nil, windowsUserData},
		awsv1.AMIFamilyWindows2025:  {nil, windowsUserData},
	}
)

const windowsUserData = "Write PowerShell commands with no tags around them, since Karpenter adds those"

func formOf(data string) form {
	data = strings.TrimSpace(data)
	code := strings.TrimSpace(commentLine.ReplaceAllString(data, ""))
	switch {
	case startsArchive(code):
		return mimeArchive
	case yamlStart.MatchString(code) && nodeConfigKind.MatchString(code):
		return nodeConfig
	case tomlStart.MatchString(code):
		return tomlConfig
	case strings.HasPrefix(data, "#cloud-config"):
		return cloudConfig
	case strings.HasPrefix(data, "#!"):
		return shellScript
	case strings.HasPrefix(code, "<powershell>"):
		return powerShell
	case base64Text.MatchString(data):
		return encoded
	}
	return unknownForm
}

func startsWithCommand(data string) bool {
	return shellCommand.MatchString(strings.TrimSpace(commentLine.ReplaceAllString(data, "")))
}

func startsArchive(data string) bool {
	return strings.HasPrefix(data, "MIME-Version:") || strings.HasPrefix(data, "Content-Type:")
}

func userDataFinding(severity Severity, code Code, problem, fix string) []Finding {
	return []Finding{{Severity: severity, Code: code, Field: userDataField, Problem: problem, Fix: fix}}
}

func userData(p *classPass) []Finding {
	if p.family == "" || p.userData == "" {
		return nil
	}
	if wrong := unreadable(p.userData, p.family); len(wrong) > 0 {
		return wrong
	}
	switch wrong := wrongForm(p.userData, p.family); {
	case p.family == awsv1.AMIFamilyCustom:
		return wrongFormForImage(p.userData, imageFamilyOf(p.class))
	case len(wrong) > 0 || isWindows(p.family):
		return wrong
	case p.family == awsv1.AMIFamilyBottlerocket:
		return bottlerocketSettings(p.class, p.pools)
	}
	return linuxParts(p.class, p.family, p.pools)
}

// readableUserData tells whether it is worth looking at the lines of the user data.
func (p *classPass) readableUserData() bool {
	return p.family != "" && len(unreadable(p.userData, p.family)) == 0
}

func unreadable(data, family string) []Finding {
	sent := data
	if family == awsv1.AMIFamilyBottlerocket {
		sent = commentLine.ReplaceAllString(data, "") // Karpenter writes the settings out again, without their comments
	}
	switch {
	case len(sent) > largestUserData:
		return userDataFinding(Error, UserDataFormat, fmt.Sprintf("spec.userData has %d bytes, and EC2 takes at most %d, so no instance can launch.", len(data), largestUserData),
			"Shorten it, for instance by fetching a script at boot. Leave room for what Karpenter adds.")
	case foldedStart.MatchString(data):
		return userDataFinding(Error, UserDataFormat, "The lines of spec.userData have been joined into one, so it cannot be read or run.",
			"Write userData: |, which keeps line breaks. With > or with no mark, YAML turns them into spaces.")
	}
	return nil
}

func wrongForm(data, family string) []Finding {
	given, wanted := formOf(data), reads[family]
	if family == awsv1.AMIFamilyBottlerocket && (given == shellScript || given == unknownForm && startsWithCommand(data)) {
		return userDataFinding(Error, UserDataFormat, "spec.userData is a shell script or command, but the AMI family is Bottlerocket, which runs no scripts and joins the cluster by itself.",
			"Remove it. "+wanted.fix+", if the node needs more.")
	}
	if given == unknownForm || slices.Contains(wanted.forms, given) || wanted.fix == "" {
		return nil
	}
	problem := fmt.Sprintf("spec.userData is %s, but the AMI family is %s, which cannot use it.", given, family)
	switch {
	case given == encoded:
		return userDataFinding(Error, UserDataFormat, "spec.userData is encoded in base64, and Karpenter encodes it once more, so nothing in it runs.", "Write it as plain text.")
	case given == cloudConfig && family == awsv1.AMIFamilyAL2023:
		problem = "spec.userData is cloud-config. For AL2023, Karpenter passes any bare YAML on as a NodeConfig, so nodeadm fails and instances never join."
		fallthrough
	case given == cloudConfig && family == awsv1.AMIFamilyAL2:
		return userDataFinding(Error, UserDataFormat, problem, "Put it in a MIME archive, as a part with Content-Type: text/cloud-config.")
	case given == powerShell && isWindows(family):
		return userDataFinding(Note, UserDataFormat, "spec.userData has <powershell> tags, and Karpenter puts it inside a pair of its own.", "Remove the tags.")
	}
	return userDataFinding(Error, UserDataFormat, problem, wanted.fix+".")
}

// wrongFormForImage judges Custom user data, which reaches the image as it is. The finding is a note, since the data
// may fetch or install what it seems to lack.
func wrongFormForImage(data, family string) []Finding {
	suits := slices.Concat(reads[family].forms, []form{unknownForm, encoded})
	if isWindows(family) {
		suits = append(suits, powerShell)
	} else if family != awsv1.AMIFamilyBottlerocket {
		suits = append(suits, cloudConfig)
	}
	if given := formOf(data); family != "" && !slices.Contains(suits, given) {
		return userDataFinding(Note, UserDataFormat, fmt.Sprintf("spec.userData is %s, but the class's image is of %s, which cannot use it.", given, family),
			"Write it in that image's format, or select an image that reads this one.")
	}
	return nil
}

// linuxParts judges the parts of AL2 or AL2023 user data as a node receives them.
func linuxParts(class *awsv1.EC2NodeClass, family string, pools []*karpv1.NodePool) []Finding {
	data := *class.Spec.UserData
	isArchive := formOf(data) == mimeArchive
	parts, err := receivedParts(data, family)
	switch {
	case isArchive && !startsArchive(strings.TrimSpace(data)):
		return userDataFinding(Error, UserDataFormat, "spec.userData has lines before its MIME header, so Karpenter does not take it for an archive.", "Start it with MIME-Version: 1.0.")
	case err != nil || len(parts) == 0:
		return userDataFinding(Error, UserDataFormat,
			"spec.userData is not a whole MIME archive, so "+lo.Ternary(err != nil, "Karpenter can launch no node from this class.", "Karpenter finds no part in it, and nothing runs."),
			`Start with the headers, unindented, and a blank line. Open each part with "--" and the boundary that the header names, and end with a line that also has "--" after it.`)
	}
	var findings []Finding
	var configs []kubeletSettings
	for i, part := range parts {
		where := lo.Ternary(isArchive, fmt.Sprintf("Part %d of spec.userData", i+1), userDataField)
		config, problems := judgePart(part, where, family, isArchive)
		findings, configs = append(findings, problems...), append(configs, config)
	}
	return append(findings, nodeConfigSettings(class, configs, pools)...)
}

// receivedParts has Karpenter render the user data and drops the part that it adds, so that what counts as an archive,
// a NodeConfig or a script is Karpenter's decision.
func receivedParts(data, family string) (archive.Archive, error) {
	options := bootstrap.Options{ClusterCIDR: new("unused"), KubeletConfig: &upstream.KubeletSettings{}, CustomUserData: &data}
	var renderer bootstrap.Bootstrapper = bootstrap.Nodeadm{Options: options}
	if family == awsv1.AMIFamilyAL2 {
		renderer = bootstrap.EKS{Options: options}
	}
	script, err := renderer.Script(context.Background())
	if err != nil {
		return nil, err
	}
	parts, err := archive.NewArchive(string(lo.Must(base64.StdEncoding.DecodeString(script))))
	return lo.DropRight(parts, 1), err
}

func judgePart(part archive.Entry, where, family string, isArchive bool) (kubeletSettings, []Finding) {
	mediaType, _, _ := mime.ParseMediaType(string(part.ContentType))
	sentAsNodeConfig, given := mediaType == string(archive.ContentTypeNodeConfig), formOf(part.Content)
	var problem, fix string
	switch {
	case family == awsv1.AMIFamilyAL2 && (sentAsNodeConfig || given == nodeConfig):
		problem, fix = "is a NodeConfig, which only AL2023 reads, but the AMI family is AL2.", "Move its settings to spec.kubelet, or move the class to AL2023."
	case given == tomlConfig:
		problem, fix = fmt.Sprintf("is %s, but the AMI family is %s.", given, family), "Move its settings to spec.kubelet, or remove it."
	case given == nodeConfig && !sentAsNodeConfig && isArchive:
		problem, fix = "is a NodeConfig under another Content-Type, so nodeadm never sees it.", fmt.Sprintf("Give it Content-Type: %s.", archive.ContentTypeNodeConfig)
	case given == shellScript && sentAsNodeConfig && !isArchive:
		problem = "is a shell script that also happens to be valid YAML, so Karpenter passes it on as a NodeConfig. nodeadm then fails, and instances never join."
		fix = "Put it in a MIME archive, as a part with Content-Type: text/x-shellscript."
	case given == nodeConfig, sentAsNodeConfig && given != encoded: // nodeadm decodes a part itself
		return parseNodeConfig(part.Content, where)
	default:
		return kubeletSettings{}, nil
	}
	return kubeletSettings{}, userDataFinding(Error, UserDataFormat, where+" "+problem, fix)
}
