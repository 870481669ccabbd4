//! The figures of a run, and the report in Markdown.

use peers::figures::{Series, rounded, table};

use crate::measure::Figure;
use crate::options::Options;
use crate::plan::{Client, Form, Named, Phase, SetUp};

type Row = (Phase, Figure);

#[derive(Default)]
pub struct Results(Vec<(SetUp, Row, Series)>);

impl Results {
    pub fn record(&mut self, set_up: SetUp, figures: Vec<(Phase, Figure, f64)>) {
        for (phase, figure, value) in figures {
            match self.0.iter_mut().find(|(who, row, _)| (*who, *row) == (set_up, (phase, figure)))
            {
                Some((.., series)) => series.push(value),
                None => self.0.push((set_up, (phase, figure), Series::of(value))),
            }
        }
    }

    pub fn render(&self, options: &Options) -> String {
        let caveat = if cfg!(debug_assertions) { "Not optimised: add --release.\n\n" } else { "" };
        format!(
            "{caveat}Pods: {}. Updates: {}. Rounds: {}. A figure is the median, with the range of \
             the rounds in brackets. Lower figures are better.\n\n\
             ## Each client at its best\n\n\
             Each figure is from paged or streamed lists, whichever is lower. × is that client's \
             figure ÷ deltafifo's, round by round: above 1, deltafifo is ahead.\n\n\
             {}## Every set-up\n\n{}",
            options.size.pods,
            options.size.updates,
            options.rounds,
            options.forms.iter().map(|&form| self.comparison(form, options)).collect::<String>(),
            self.set_ups(options),
        )
    }

    fn comparison(&self, form: Form, options: &Options) -> String {
        let cell = |row, client| {
            let series = self.best(client, form, row)?;
            let ours = self.best(Client::Ours, form, row).filter(|_| client != Client::Ours);
            let ratio = ours.map(|ours| format!(", ×{}", series.over(ours)));
            Some(rounded(series.median()) + &ratio.unwrap_or_default())
        };
        let rows = options.phases().flat_map(|p| Figure::all().into_iter().map(move |f| (p, f)));
        let body = rows.map(|row| {
            let cells = options.clients.iter().filter_map(|&client| cell(row, client));
            [row.0.name(), row.1.name()].map(str::to_owned).into_iter().chain(cells).collect()
        });
        let clients =
            options.clients.iter().filter(|&&it| form.is_offered_by(it)).map(|it| it.name());
        let head: Vec<_> = ["phase", "figure"].into_iter().chain(clients).collect();
        format!("### {}\n\n{}\n", form.name(), table(&head, body))
    }

    fn set_ups(&self, options: &Options) -> String {
        let line = |set_up: SetUp, phase: Phase| {
            let figures = self.0.iter().filter(|(who, row, _)| (*who, row.0) == (set_up, phase));
            let cells = figures.map(|(.., series)| series.to_string());
            [set_up.to_string(), phase.name().to_owned()].into_iter().chain(cells).collect()
        };
        let set_ups = options.set_ups().into_iter();
        let body =
            set_ups.flat_map(|set_up| options.phases().map(move |phase| line(set_up, phase)));
        let figures = Figure::all().into_iter().map(Figure::name);
        table(&["set-up", "phase"].into_iter().chain(figures).collect::<Vec<_>>(), body)
    }

    fn best(&self, client: Client, form: Form, row: Row) -> Option<&Series> {
        let all =
            self.0.iter().filter(|(who, at, _)| (who.client, who.form, *at) == (client, form, row));
        all.map(|(.., series)| series).min_by(|a, b| a.median().total_cmp(&b.median()))
    }
}
