package store

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Address names the database behind a URL, the same whoever connects to it.
func Address(databaseURL string) string {
	config, err := pgconn.ParseConfig(databaseURL)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%s:%d/%s", config.Host, config.Port, config.Database)
}

var (
	userPassword    = regexp.MustCompile(`^(postgres(?:ql)?://[^:/@]*):[^/]*@`)
	keywordPassword = regexp.MustCompile(`(^|\s)(ssl)?password\s*=\s*('(\\.|[^'])*'|(\\.|\S)*)`)
)

// ForPsql returns a URL or connection string without passwords, which would
// otherwise show in psql's command line. It adds benchd's search path, unless a
// pooler is in between, which would refuse the connection for it.
func ForPsql(databaseURL string, pooled bool) string {
	const option = "-csearch_path=" + SearchPath
	if !strings.HasPrefix(databaseURL, "postgres://") && !strings.HasPrefix(databaseURL, "postgresql://") {
		keywords := strings.TrimSpace(keywordPassword.ReplaceAllString(databaseURL, ""))
		if pooled {
			return keywords
		}
		return keywords + " options=" + option
	}
	address, query, _ := strings.Cut(userPassword.ReplaceAllString(databaseURL, "$1@"), "?")
	options := option
	parameters := slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		name, value, _ := strings.Cut(parameter, "=")
		if name == "options" {
			options = value + url.PathEscape(" ") + options
		}
		return name == "" || name == "options" && !pooled || strings.HasSuffix(name, "password") || strings.HasPrefix(name, "pool_")
	})
	if !pooled {
		parameters = append(parameters, "options="+strings.ReplaceAll(options, "=", "%3D"))
	}
	return strings.TrimSuffix(address+"?"+strings.Join(parameters, "&"), "?")
}
