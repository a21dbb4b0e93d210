package pages

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
	"github.com/benchd-dev/benchd/receipts"
)

// doubleClick is how long the same form from the same token starts nothing more.
const doubleClick = 10 * time.Second

// A servedView is a sweep that a host serves.
type servedView struct {
	Sweep, Host, About string
	// Link leads to the page that starts it, and takes its forms.
	Link, Runs string
	// Choices are what an A/B can vary.
	Choices map[string][]string
	// HasRepository is set if it can build a git ref.
	HasRepository bool
}

func (v visit) servedSweeps() (views []servedView, err error) {
	all, err := queue.HostSweeps(v.Context(), v.db.Pool())
	for _, served := range all {
		if served.Served == nil {
			continue
		}
		view := servedView{
			Sweep: served.Sweep, Host: served.Host,
			Link: address("/queue/start", "sweep", served.Sweep, "host", served.Host), Runs: address("/runs", "sweep", served.Sweep, "host", served.Host),
		}
		var next string
		// A daemon of another release may serve what this one cannot read.
		if s, err := sweep.Parse(served.Served.File, []byte(served.Served.Source)); err == nil {
			if view.Choices, view.HasRepository = s.Choices(), s.Repository != nil; s.Schedule != nil {
				next = nextTick(s.Schedule.Next(time.Now()))
			}
		}
		view.About = joined(" · ", served.Host, lo.Ternary(served.Live, next, "offline, so a run would wait"))
		views = append(views, view)
	}
	slices.SortFunc(views, func(a, b servedView) int { return cmp.Or(cmp.Compare(a.Sweep, b.Sweep), cmp.Compare(a.Host, b.Host)) })
	return slices.CompactFunc(views, func(a, b servedView) bool { return a.Link == b.Link }), err
}

func (v visit) servedSweep() (servedView, error) {
	all, err := v.servedSweeps()
	found, ok := lo.Find(all, func(s servedView) bool { return s.Sweep == v.param("sweep") && s.Host == v.param("host") })
	if err == nil && !ok {
		err = notFound{fmt.Errorf("the host %q serves no sweep named %q; the queue lists those that are served", v.param("host"), v.param("sweep"))}
	}
	return found, err
}

type startView struct {
	servedView
	Keys                  []link
	Base, Candidate       menu
	BaseRef, CandidateRef string
	Note, Problem         string
}

func (v visit) startForm() (page, error) {
	served, err := v.servedSweep()
	return v.startPage(served, ""), err
}

func (v visit) startPage(served servedView, problem string) page {
	view := startView{servedView: served, BaseRef: v.field("base_ref"), CandidateRef: v.field("candidate_ref"), Note: v.field("note"), Problem: problem}
	if keys := keysInOrder(slices.Collect(maps.Keys(served.Choices))); len(keys) > 0 {
		varied := keyOf(cmp.Or(v.field("base"), v.param("vary")))
		if !slices.Contains(keys, varied) {
			varied = keys[0]
		}
		view.Keys = mapped(keys, func(key string) link {
			return link{key, address("/queue/start", "sweep", served.Sweep, "host", served.Host, "vary", key), key == varied}
		})
		view.Base, view.Candidate = sideMenus(varied, baseFirst(varied, served.Choices[varied]), v.field("base"), v.field("candidate"))
	}
	return page{template: "start", Title: "Start " + served.Sweep, Body: view}
}

func (v visit) start() (page, error) {
	served, err := v.servedSweep()
	if err != nil {
		return page{}, err
	}
	run, err := v.submit(served)
	if isAsked(err) {
		p := v.startPage(served, err.Error())
		p.status = http.StatusBadRequest
		return p, nil
	}
	return page{seeOther: runLink(run)}, err
}

// sides returns the A/B that a form asks for, or nil. A browser sends its cookie to every port of a host,
// so a cookie can choose only among the values in the sweep's file. To have any ref built takes the token itself.
func (v visit) sides(served servedView) (*api.AB, error) {
	ab := &api.AB{Base: v.field("base"), Candidate: v.field("candidate")}
	switch base, candidate := strings.TrimSpace(v.field("base_ref")), strings.TrimSpace(v.field("candidate_ref")); {
	case base != "" || candidate != "":
		token, err := v.findToken(v.Context(), access.SessionOf(strings.TrimSpace(v.PostFormValue("token"))))
		if err != nil && !errors.Is(err, access.ErrUnknown) {
			return nil, err
		}
		if token.Name != v.writer {
			return nil, refuse("to build a git ref, enter the token that you signed in with, %s", v.writer)
		}
		ab.Base, ab.Candidate = selectorOf(receipts.Conditions{"build": base}), selectorOf(receipts.Conditions{"build": candidate})
	case ab.Base == "" && ab.Candidate == "":
		return nil, nil
	default:
		for _, side := range []string{ab.Base, ab.Candidate} {
			key := keyOf(side)
			if !slices.ContainsFunc(served.Choices[key], func(value string) bool { return selectorOf(receipts.Conditions{key: value}) == side }) {
				return nil, refuse("%q is not among the values in the sweep's file; choose from the menus", side)
			}
		}
	}
	if ab.Base == ab.Candidate {
		return nil, refuse("both sides are %s; choose two that differ", ab.Base)
	}
	return ab, nil
}

func (v visit) submit(served servedView) (run string, err error) {
	asked := api.Submission{Sweep: served.Sweep, Host: served.Host, Note: v.field("note")}
	if asked.AB, err = v.sides(served); err != nil {
		return "", err
	}
	submission, err := asked.ForQueue(v.writer)
	if err != nil {
		return "", err
	}
	q, err := queue.Open(v.db)
	if err != nil {
		return "", err
	}
	submission.OncePer = doubleClick
	return q.Submit(v.Context(), submission)
}
