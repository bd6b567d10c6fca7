package manifest

var Parse = parse
