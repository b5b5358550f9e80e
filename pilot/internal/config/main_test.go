package config_test

import (
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func TestMain(m *testing.M) {
	config.Rules = check.Rules{}
	m.Run()
}
