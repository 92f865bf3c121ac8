//go:build compat

package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/testproc"
)

const module = "github.com/turnbook/turnbook/"

func TestTheGoAPIIsAsRecorded(t *testing.T) {
	current := slices.Concat(exportedBy(t, "pkg"), exportedBy(t, "infra/turnbook"))
	onlyGrows(t, "testdata/exported.txt", current, "programs that use these would no longer compile")
}

// exportedBy has a line for each thing that a program can rely on, in the importable packages below a folder.
func exportedBy(t *testing.T, folder string) (lines []string) {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}", "./...")
	list.Dir = filepath.Join(testproc.Root(), folder)
	list.Stderr = os.Stderr
	listed, err := list.Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(listed)) {
		path, compiled, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.Contains(path, "/internal/") {
			continue
		}
		pkg, err := importer.ForCompiler(
			token.NewFileSet(),
			"gc",
			func(string) (io.ReadCloser, error) { return os.Open(compiled) },
		).Import(
			path,
		)
		require.NoError(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, feature := range features(object) {
					lines = append(lines, fmt.Sprintf("%s: %s%s\n", strings.TrimPrefix(path, module), name, feature))
				}
			}
		}
	}
	return lines
}

func features(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprint(" ", spell(object.Type()), " = ", object.Val().ExactString())}
	case *types.TypeName:
		return featuresOfType(object.Type())
	}
	return []string{" " + spell(object.Type())}
}

// featuresOfType lets a struct gain fields and any type methods. An interface is one line, since it can gain nothing.
func featuresOfType(named types.Type) []string {
	all := []string{" type " + spell(named.Underlying())}
	if fields, isStruct := named.Underlying().(*types.Struct); isStruct {
		all = []string{" type struct"}
		if types.Comparable(named) {
			all = append(all, " is comparable")
		}
		for field := range fields.Fields() {
			if field.Exported() {
				all = append(all, "."+field.Name()+" "+spell(field.Type()))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		if name := method.Obj().Name(); method.Obj().Exported() {
			if types.NewMethodSet(named).Lookup(nil, name) == nil {
				name = "*" + name
			}
			all = append(all, "."+name+" "+spell(method.Type()))
		}
	}
	return all
}

var parameterName = regexp.MustCompile(`(\(|, )[a-z_]\w* `)

func spell(t types.Type) string {
	return parameterName.ReplaceAllString(types.TypeString(t, (*types.Package).Name), "$1")
}
