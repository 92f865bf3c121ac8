package config

import _ "embed"

// JSONSchema describes the file to editors. It has the keys and their types; only Parse knows how they go together.
//
//go:embed turnbook.schema.json
var JSONSchema []byte
