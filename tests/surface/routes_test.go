package surface_test

import (
	"go/ast"
	"go/types"
	"regexp"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/surface"
)

// A route is recorded with the right that it needs, so that loosening one shows in review too.
func TestSurfaceOfRoutes(t *testing.T) {
	pattern := regexp.MustCompile(`^"(GET|POST|PUT|PATCH|DELETE) /`)
	var lines []string
	for _, file := range sources(t, "pilot/internal/admin") {
		for node := range ast.Preorder(file.File) {
			row, ok := node.(*ast.CompositeLit)
			if ok && len(row.Elts) > 1 && pattern.MatchString(types.ExprString(row.Elts[0])) {
				method, path, _ := strings.Cut(strings.Trim(types.ExprString(row.Elts[0]), `"`), " ")
				lines = append(lines, path+" "+method+" "+types.ExprString(row.Elts[1]))
			}
		}
	}
	surface.Record(t, "routes", lines)
}
